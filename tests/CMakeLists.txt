find_package(GTest REQUIRED)

# One GoogleTest program, run by CTest as one test.
function(unfrag_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  unfrag_configure_target(${name})
  # Test bodies are slow to optimise and gain nothing from it.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  add_dependencies(${name} unfrag_sim)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

# Runs a test program again as the bundle would on a GPU: with no controls, and work that ends by
# itself. Sanitizers would see nothing new in that.
function(unfrag_also_test_as_on_a_gpu name)
  if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    return()
  endif()
  add_test(NAME ${name}_as_on_a_gpu COMMAND ${name} --gtest_brief=1)
  set_property(TEST ${name}_as_on_a_gpu PROPERTY ENVIRONMENT UNFRAG_TEST_DEVICE=0
               UNFRAG_DRIVER=$<TARGET_FILE:unfrag_sim> UNFRAG_SIM=lag=none,devices=2,capacity=24GiB)
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list_file IN LISTS folders)
  cmake_path(GET list_file PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
