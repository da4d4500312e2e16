if(NOT UNFRAG_INSTALL)
  return()
endif()

foreach(case IN ITEMS moved_prefix archive from_source missing_dependencies abseil)
  add_test(NAME packaging_${case}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/consume.sh ${case} ${PROJECT_BINARY_DIR})
  set_tests_properties(packaging_${case} PROPERTIES ENVIRONMENT
    "UNFRAG_DRIVER=$<TARGET_FILE:unfrag_sim>;CXX=${CMAKE_CXX_COMPILER};CUDA_INCLUDE=${UNFRAG_CUDA_INCLUDE_DIR}")
endforeach()
# These write the build folder's install manifest.
set_tests_properties(packaging_moved_prefix packaging_archive packaging_abseil
                     PROPERTIES RESOURCE_LOCK install)
# The longest test starts first.
set_tests_properties(packaging_from_source PROPERTIES COST 100)
