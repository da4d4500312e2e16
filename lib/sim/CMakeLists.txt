file(GLOB sources CONFIGURE_DEPENDS api/*.cc base/*.cc machine/*.cc memory/*.cc work/*.cc)
add_library(unfrag_sim SHARED ${sources})
unfrag_configure_target(unfrag_sim)
target_link_libraries(unfrag_sim PRIVATE absl::btree absl::flat_hash_map absl::flat_hash_set
                      absl::inlined_vector absl::str_format absl::strings Threads::Threads
                      ${CMAKE_DL_LIBS})
# Only the driver API and the controls are visible, and they never bind to a real driver's.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(unfrag_sim PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic
                    LINKER:--as-needed LINKER:-z,nodelete)
set_target_properties(unfrag_sim PROPERTIES LINK_DEPENDS ${exports} VISIBILITY_INLINES_HIDDEN ON
                      UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(unfrag_sim PRIVATE -fno-semantic-interposition)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/runtime/CMakeLists.txt)
  add_subdirectory(runtime)
endif()
