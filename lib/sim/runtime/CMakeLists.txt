# The runtime's structs and signatures changed in CUDA 13, and the stand-in has only the new ones.
file(STRINGS ${UNFRAG_CUDA_INCLUDE_DIR}/cuda.h cuda_13 REGEX "^#define CUDA_VERSION 13")
if(NOT cuda_13 OR NOT EXISTS ${UNFRAG_CUDA_INCLUDE_DIR}/crt/host_defines.h)
  message(STATUS "Not building unfrag_sim_runtime: it needs the CUDA 13 runtime headers")
  return()
endif()

# An empty library that depends on the simulator and is called libcuda.so.1. Once it is loaded, a
# program that opens the driver by that name gets the simulator.
add_library(unfrag_sim_libcuda SHARED libcuda.cc)
unfrag_configure_target(unfrag_sim_libcuda)
target_link_libraries(unfrag_sim_libcuda PRIVATE unfrag_sim)
target_link_options(unfrag_sim_libcuda PRIVATE LINKER:--no-as-needed LINKER:-soname,libcuda.so.1)
set_target_properties(unfrag_sim_libcuda PROPERTIES NO_SONAME ON BUILD_RPATH_USE_ORIGIN ON)

add_library(unfrag_sim_runtime SHARED blas.cc devices.cc graphs.cc kernels.cc memory.cc streams.cc)
unfrag_configure_target(unfrag_sim_runtime)
target_link_libraries(unfrag_sim_runtime PRIVATE unfrag_sim ${CMAKE_DL_LIBS})
set_target_properties(unfrag_sim_runtime PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
add_dependencies(unfrag_sim_runtime unfrag_sim_libcuda)
