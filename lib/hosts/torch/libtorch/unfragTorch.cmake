# Defines unfrag::torch, if find_package(Torch) has found a CUDA build. libtorch's allocator
# interface changes with each release, so the adapter is compiled here, in the user's project.

function(unfrag_add_torch_target adapter_dir)
  if(NOT TARGET c10_cuda OR TARGET unfrag_torch)
    return()
  endif()
  file(GLOB sources ${adapter_dir}/*.cc)
  add_library(unfrag_torch STATIC EXCLUDE_FROM_ALL ${sources}
              ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/install.cc)
  add_library(unfrag::torch ALIAS unfrag_torch)
  target_include_directories(unfrag_torch PRIVATE ${adapter_dir})
  target_link_libraries(unfrag_torch PUBLIC unfrag::c PRIVATE c10_cuda torch_cpu)
  target_compile_features(unfrag_torch PRIVATE cxx_std_20)
  # Whatever the build type, as one optimised unit, so that the warm path is inlined.
  target_compile_options(unfrag_torch PRIVATE -O2 -fno-plt ${TORCH_CXX_FLAGS})
  set_target_properties(unfrag_torch PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                        POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

  foreach(header IN ITEMS cuda/CUDACachingAllocator.h core/CachingDeviceAllocator.h)
    file(READ ${TORCH_INSTALL_PREFIX}/include/c10/${header} text)
    string(APPEND interface "${text}")
  endforeach()
  file(STRINGS ${adapter_dir}/features.txt features REGEX "^UNFRAG_")
  foreach(feature IN LISTS features)
    separate_arguments(feature)
    list(POP_FRONT feature macro word)
    if(interface MATCHES ${word})
      target_compile_definitions(unfrag_torch PRIVATE ${macro})
    endif()
  endforeach()
endfunction()
