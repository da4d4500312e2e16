set(UNFRAG_TORCH_DIR "" CACHE PATH "The torch folder of a CUDA wheel of PyTorch, to compare with")
set(UNFRAG_RMM_DIR "" CACHE PATH "The librmm folder of RMM's wheel, with rapids_logger beside it")

add_library(unfrag_peer_support STATIC plugins.cc trace_files.cc)
unfrag_configure_target(unfrag_peer_support)
target_link_libraries(unfrag_peer_support PUBLIC unfrag_replay unfrag_workloads)
target_compile_definitions(unfrag_peer_support PRIVATE
                           UNFRAG_SAMPLE_TRACES="${PROJECT_SOURCE_DIR}/perf/traces")
if(TARGET unfrag_sim)
  add_dependencies(unfrag_peer_support unfrag_sim)
endif()

add_executable(unfrag_peers compare.cc driver_pool.cc main.cc output.cc trial.cc)
unfrag_configure_target(unfrag_peers)
target_link_libraries(unfrag_peers PRIVATE unfrag_peer_support CLI11::CLI11)
# The time goes in the libraries, and flags and JSON take long to optimise.
target_compile_options(unfrag_peers PRIVATE -O0)

function(unfrag_add_peer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "INCLUDES;LIBRARIES")
  add_library(unfrag_peer_${name} MODULE plugins/${name}.cc)
  unfrag_configure_target(unfrag_peer_${name})
  target_include_directories(unfrag_peer_${name} SYSTEM PRIVATE ${arg_INCLUDES})
  target_link_libraries(unfrag_peer_${name} PRIVATE ${arg_LIBRARIES})
  add_dependencies(unfrag_peer_support unfrag_peer_${name})
  if(TARGET unfrag_sim_runtime)
    add_dependencies(unfrag_peer_support unfrag_sim_runtime)
  endif()
endfunction()

if(UNFRAG_TORCH_DIR)
  unfrag_add_peer(pytorch INCLUDES ${UNFRAG_TORCH_DIR}/include
                  LIBRARIES ${UNFRAG_TORCH_DIR}/lib/libc10_cuda.so ${UNFRAG_TORCH_DIR}/lib/libc10.so)
endif()

if(UNFRAG_RMM_DIR)
  cmake_path(REPLACE_FILENAME UNFRAG_RMM_DIR rapids_logger OUTPUT_VARIABLE logger)
  # The wheel has no runtime library to link, and the plugin needs one on a GPU.
  find_library(UNFRAG_CUDART libcudart.so.13
               HINTS ${UNFRAG_CUDA_INCLUDE_DIR}/../lib ${UNFRAG_CUDA_INCLUDE_DIR}/../lib64
                     ${UNFRAG_TORCH_DIR}/../nvidia/cu13/lib)
endif()
if(UNFRAG_CUDART AND EXISTS "${logger}")
  unfrag_add_peer(rmm
    INCLUDES ${UNFRAG_RMM_DIR}/include ${UNFRAG_RMM_DIR}/include/rapids ${logger}/include
    LIBRARIES ${UNFRAG_RMM_DIR}/lib64/librmm.so ${logger}/lib64/librapids_logger.so ${UNFRAG_CUDART})
  # The old kind of search path also lets librmm.so find the logger.
  target_link_options(unfrag_peer_rmm PRIVATE LINKER:--disable-new-dtags)
endif()
