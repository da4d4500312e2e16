# Defines unfrag::unfrag (static; C++ and C), unfrag::c (shared; C alone) and, if they were built,
# unfrag::sim and unfrag::tool.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
if(NOT TARGET absl::status)
  find_dependency(absl)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/unfragTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/torch/unfragTorch.cmake)
unfrag_add_torch_target(${CMAKE_CURRENT_LIST_DIR}/torch/adapter)
