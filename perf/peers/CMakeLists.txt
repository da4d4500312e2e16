set(UNFRAG_TORCH_DIR "" CACHE PATH "The torch folder of a CUDA wheel of PyTorch, to compare with")

add_library(unfrag_peer_support STATIC plugins.cc trace_files.cc)
unfrag_configure_target(unfrag_peer_support)
target_link_libraries(unfrag_peer_support PUBLIC unfrag_replay)
target_compile_definitions(unfrag_peer_support PRIVATE
                           UNFRAG_SAMPLE_TRACES="${PROJECT_SOURCE_DIR}/perf/traces")
if(TARGET unfrag_sim)
  add_dependencies(unfrag_peer_support unfrag_sim)
endif()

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
