find_package(CLI11 REQUIRED)
add_subdirectory(peers)
add_subdirectory(bench)
