file(GLOB sources CONFIGURE_DEPENDS */*.cc)
add_library(unfrag STATIC ${sources})
add_library(unfrag::unfrag ALIAS unfrag)
unfrag_configure_target(unfrag)
target_include_directories(unfrag PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# The public headers ask for less than the sources do: CMake before 3.25.2 cannot give nvcc C++20.
target_compile_features(unfrag INTERFACE cxx_std_17)
target_link_libraries(unfrag
  PUBLIC absl::status absl::statusor absl::strings
  PRIVATE absl::btree absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::inlined_vector
          absl::str_format Threads::Threads ${CMAKE_DL_LIBS})
