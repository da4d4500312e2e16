# Defines unfrag::unfrag (static; C++ and C), unfrag::c (shared; C alone) and, if they were built,
# unfrag::sim, unfrag::sim_runtime and unfrag::tool.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
if(NOT TARGET absl::status)
  find_package(absl QUIET)
endif()
# Only unfrag::unfrag needs Abseil, and who links that is known once the calling folder has ended.
include(${CMAKE_CURRENT_LIST_DIR}/Abseil.cmake)
cmake_language(DEFER CALL unfrag_check_abseil ${CMAKE_CURRENT_SOURCE_DIR} "@abseil@")

include(${CMAKE_CURRENT_LIST_DIR}/unfragTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/torch/unfragTorch.cmake)
unfrag_add_torch_target(${CMAKE_CURRENT_LIST_DIR}/torch/adapter)
