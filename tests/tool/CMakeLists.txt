unfrag_add_test(tool_test SOURCES csv_trace_test.cc replay_test.cc
                LIBRARIES unfrag_replay unfrag_workloads)

# These drive the built command. Python writes real pickles, and needs no package for it.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
function(unfrag_add_command_test name)
  add_test(NAME tool_${name} COMMAND Python3::Interpreter -B ${name}.py
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(tool_${name} PROPERTIES ENVIRONMENT UNFRAG_TOOL=$<TARGET_FILE:unfrag_tool>)
endfunction()

# Under ThreadSanitizer they would only be slow: the command has one thread.
if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  unfrag_add_command_test(command_test)
  unfrag_add_command_test(snapshot_test)
endif()
if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize=")
  unfrag_add_command_test(browser_test)
  set_tests_properties(tool_browser_test PROPERTIES SKIP_RETURN_CODE 77)
endif()

# The fuzzers come with any Clang build under AddressSanitizer.
if(CMAKE_CXX_COMPILER_ID MATCHES Clang AND CMAKE_CXX_FLAGS MATCHES "sanitize=[a-z,]*address")
  target_compile_options(unfrag_trace PRIVATE -fsanitize=fuzzer-no-link)
  foreach(fuzzer csv_fuzz snapshot_fuzz)
    add_executable(${fuzzer} ${fuzzer}.cc)
    unfrag_configure_target(${fuzzer})
    target_link_libraries(${fuzzer} PRIVATE unfrag_report -fsanitize=fuzzer)
    # libFuzzer adds to the first folder.
    set(corpus ${CMAKE_CURRENT_BINARY_DIR}/${fuzzer}_corpus)
    file(MAKE_DIRECTORY ${corpus})
    add_test(NAME tool_${fuzzer}
             COMMAND ${fuzzer} -seed=1 -runs=20000 ${corpus} ${CMAKE_CURRENT_SOURCE_DIR}/data)
  endforeach()
else()
  # Never built; it gives clang-tidy their compile commands.
  add_library(tool_fuzz_sources OBJECT EXCLUDE_FROM_ALL csv_fuzz.cc snapshot_fuzz.cc)
  unfrag_configure_target(tool_fuzz_sources)
  set_target_properties(tool_fuzz_sources PROPERTIES UNITY_BUILD OFF)
endif()
