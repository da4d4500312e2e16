cmake_minimum_required(VERSION 3.22)
project(unfrag VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "A defragmenting CUDA allocator built on virtual memory")

option(UNFRAG_BUILD_SIMULATOR "Build the simulated CUDA driver" ${PROJECT_IS_TOP_LEVEL})
option(UNFRAG_BUILD_TOOL "Build the unfrag command" ${PROJECT_IS_TOP_LEVEL})
option(UNFRAG_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(UNFRAG_INSTALL "Generate install rules" ${PROJECT_IS_TOP_LEVEL})

include(GNUInstallDirs)
include(lib/cmake/Targets.cmake)
include(lib/cmake/Dependencies.cmake)

add_subdirectory(lib)
if(UNFRAG_INSTALL)
  include(lib/cmake/Install.cmake)
endif()
if(UNFRAG_BUILD_TESTS)
  enable_testing()
  add_subdirectory(perf)
  add_subdirectory(tests)
endif()
