add_subdirectory(core)

file(GLOB hosts CONFIGURE_DEPENDS hosts/*/CMakeLists.txt)
foreach(list_file IN LISTS hosts)
  cmake_path(GET list_file PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

if(UNFRAG_BUILD_SIMULATOR OR UNFRAG_BUILD_TOOL OR UNFRAG_BUILD_TESTS)
  add_subdirectory(sim)
endif()
if(UNFRAG_BUILD_TOOL OR UNFRAG_BUILD_TESTS)
  add_subdirectory(tool)
endif()
