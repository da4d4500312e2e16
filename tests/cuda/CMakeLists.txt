# The same test against each form of CCCL that is at hand. `./run test --all` supplies both.
set(UNFRAG_RMM_DIR "" CACHE PATH "The librmm folder of NVIDIA's wheel")

function(unfrag_add_adapters_test name)
  unfrag_add_test(${name} SOURCES adapters_test.cc LIBRARIES unfrag unfrag_sim)
  target_include_directories(${name} SYSTEM BEFORE PRIVATE ${ARGN})
endfunction()

if(EXISTS ${UNFRAG_CUDA_INCLUDE_DIR}/cccl)
  unfrag_add_adapters_test(cuda_adapters_test ${UNFRAG_CUDA_INCLUDE_DIR}/cccl)
  target_sources(cuda_adapters_test PRIVATE per_thread_test.cc)
  set_source_files_properties(per_thread_test.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_compile_definitions(cuda_adapters_test PRIVATE
                             LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
endif()
if(UNFRAG_RMM_DIR)
  unfrag_add_adapters_test(rmm_adapters_test ${UNFRAG_RMM_DIR}/include/rapids
                           ${UNFRAG_RMM_DIR}/include)
endif()
