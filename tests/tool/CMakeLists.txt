unfrag_add_test(tool_test SOURCES csv_trace_test.cc replay_test.cc
                LIBRARIES unfrag_replay unfrag_workloads)

# These drive the built command. Python writes real pickles, and needs no package for it. Sanitizer
# builds cover the libraries beneath the command, and are spared its long compilation.
if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize=")
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  foreach(name command_test stress_test snapshot_test failure_test overflow_test browser_test)
    add_test(NAME tool_${name} COMMAND Python3::Interpreter -B ${name}.py
             WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    set_tests_properties(tool_${name} PROPERTIES SKIP_RETURN_CODE 77
                         ENVIRONMENT UNFRAG_TOOL=$<TARGET_FILE:unfrag_tool>)
  endforeach()
  unfrag_add_test(long_jobs_test SOURCES long_jobs_test.cc LIBRARIES unfrag_replay unfrag_workloads)
  target_compile_definitions(long_jobs_test PRIVATE
                             UNFRAG_TRACES="${PROJECT_SOURCE_DIR}/perf/traces")
endif()

# The fuzzers come with any Clang build under AddressSanitizer.
if(CMAKE_CXX_COMPILER_ID MATCHES Clang AND CMAKE_CXX_FLAGS MATCHES "sanitize=[a-z,]*address")
  target_compile_options(unfrag_trace PRIVATE -fsanitize=fuzzer-no-link)
  foreach(fuzzer csv_fuzz snapshot_fuzz)
    add_executable(${fuzzer} ${fuzzer}.cc)
    unfrag_configure_target(${fuzzer})
    target_link_libraries(${fuzzer} PRIVATE unfrag_trace -fsanitize=fuzzer)
    # libFuzzer adds to the first folder.
    set(corpus ${CMAKE_CURRENT_BINARY_DIR}/${fuzzer}_corpus)
    file(MAKE_DIRECTORY ${corpus})
    add_test(NAME tool_${fuzzer}
             COMMAND ${fuzzer} -seed=1 -runs=10000 ${corpus} ${CMAKE_CURRENT_SOURCE_DIR}/data)
  endforeach()
  target_sources(snapshot_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/lib/tool/report/address_map.cc)
else()
  # Never built; it gives clang-tidy their compile commands.
  add_library(tool_fuzz_sources OBJECT EXCLUDE_FROM_ALL csv_fuzz.cc snapshot_fuzz.cc)
  unfrag_configure_target(tool_fuzz_sources)
  set_target_properties(tool_fuzz_sources PROPERTIES UNITY_BUILD OFF)
endif()
