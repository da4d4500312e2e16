set(adapter_dir ${PROJECT_SOURCE_DIR}/lib/python/unfrag/torch/adapter)
include(unfragTorch.cmake)
unfrag_add_torch_target(${adapter_dir})

if(UNFRAG_INSTALL)
  install(DIRECTORY ${adapter_dir} DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/unfrag/torch
          COMPONENT development)
  install(FILES install.cc unfragTorch.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/unfrag/torch
          COMPONENT development)
endif()
