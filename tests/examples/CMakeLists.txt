# Runs the examples of docs/examples on the simulator, which stands in for libcuda here.
set(examples ${PROJECT_SOURCE_DIR}/docs/examples)
file(GLOB sources CONFIGURE_DEPENDS ${examples}/*.cc ${examples}/*.c)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  unfrag_configure_target(example_${name})
  target_compile_options(example_${name} PRIVATE -O0)
  target_link_libraries(example_${name} PRIVATE unfrag unfrag_sim)
  set_target_properties(example_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES FAIL_REGULAR_EXPRESSION "rule [0-9]+"
    ENVIRONMENT "UNFRAG_DRIVER=$<TARGET_FILE:unfrag_sim>;UNFRAG_SIM=devices=2,print_reports=yes")
endforeach()
