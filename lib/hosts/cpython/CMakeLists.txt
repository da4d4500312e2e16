# The Python package's extension module. It keeps to the stable ABI, so one build serves every
# Python from 3.10 on.
if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(STATUS "Not building unfrag_python: it needs the headers of Python 3.10 or later")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(unfrag_python MODULE ${sources})
unfrag_configure_target(unfrag_python)
target_include_directories(unfrag_python SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_compile_definitions(unfrag_python PRIVATE Py_LIMITED_API=0x030A0000)
# At exit, Python ends a daemon thread by unwinding it. No destructor may run then, as the thread
# does not hold the interpreter's lock.
target_compile_options(unfrag_python PRIVATE -fno-exceptions)
target_link_libraries(unfrag_python PRIVATE unfrag_c)
set_target_properties(unfrag_python PROPERTIES PREFIX "" SUFFIX .abi3.so
                      CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                      INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)

if(UNFRAG_INSTALL)
  cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR}
                 CALL add_dependencies unfrag_products unfrag_python)
  if(SKBUILD)
    install(TARGETS unfrag_python LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT runtime)
  endif()
endif()
