# The runtime's structs and signatures changed in CUDA 13, and the stand-in has only the new ones.
file(STRINGS ${UNFRAG_CUDA_INCLUDE_DIR}/cuda.h cuda_13 REGEX "^#define CUDA_VERSION 13")
if(NOT cuda_13 OR NOT EXISTS ${UNFRAG_CUDA_INCLUDE_DIR}/crt/host_defines.h)
  message(STATUS "Not building unfrag_sim_runtime: it needs the CUDA 13 runtime headers")
  return()
endif()

add_library(unfrag_sim_runtime SHARED blas.cc devices.cc graphs.cc kernels.cc memory.cc streams.cc)
unfrag_configure_target(unfrag_sim_runtime)
target_link_libraries(unfrag_sim_runtime PRIVATE unfrag_sim ${CMAKE_DL_LIBS})
set_target_properties(unfrag_sim_runtime PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

# A library over the simulator that bears the name of one of NVIDIA's. The runtime loads it, and
# from then on a program that opens that name gets the simulator.
function(unfrag_add_namesake name soname)
  add_library(unfrag_sim_${name} SHARED ${name}.cc)
  unfrag_configure_target(unfrag_sim_${name})
  target_link_libraries(unfrag_sim_${name} PRIVATE unfrag_sim)
  target_link_options(unfrag_sim_${name} PRIVATE LINKER:--no-as-needed LINKER:-soname,${soname})
  set_target_properties(unfrag_sim_${name} PROPERTIES NO_SONAME ON BUILD_RPATH_USE_ORIGIN ON)
  add_dependencies(unfrag_sim_runtime unfrag_sim_${name})
endfunction()

unfrag_add_namesake(libcuda libcuda.so.1)
unfrag_add_namesake(nvml libnvidia-ml.so.1)
