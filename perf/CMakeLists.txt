include(GNUInstallDirs)
find_package(ZLIB REQUIRED)

# A static library of every source file in one folder.
function(unfrag_add_perf_library folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_library(unfrag_${folder} STATIC ${sources})
  unfrag_configure_target(unfrag_${folder})
  target_link_libraries(unfrag_${folder} PUBLIC absl::statusor absl::strings absl::str_format ${ARGN})
endfunction()

unfrag_add_perf_library(gpu ${CMAKE_DL_LIBS})
target_compile_definitions(unfrag_gpu PRIVATE UNFRAG_INSTALL_LIBDIR="${CMAKE_INSTALL_LIBDIR}")
unfrag_add_perf_library(trace absl::flat_hash_map ZLIB::ZLIB)
unfrag_add_perf_library(replay unfrag unfrag_gpu unfrag_trace absl::btree)
