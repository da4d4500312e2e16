# The adapter is compiled against the user's own PyTorch, so what is installed is its source.
include(libtorch/unfragTorch.cmake)
unfrag_add_torch_target(${CMAKE_CURRENT_SOURCE_DIR})

if(UNFRAG_INSTALL)
  file(GLOB adapter CONFIGURE_DEPENDS *.cc *.h features.txt)
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/unfrag/torch)
  install(FILES ${adapter} DESTINATION ${package_dir}/adapter COMPONENT development)
  install(DIRECTORY libtorch/ DESTINATION ${package_dir} COMPONENT development)
  if(SKBUILD)
    install(FILES ${adapter} DESTINATION torch/adapter COMPONENT runtime)
  endif()
endif()
