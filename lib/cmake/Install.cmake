# Two components: "runtime" is the tool, the shared libraries and their C headers, and goes into the
# Python wheel too; "development" adds the C++ library and the CMake package.

include(CMakePackageConfigHelpers)
include(lib/cmake/Abseil.cmake)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/unfrag)

set(runtime_targets)
foreach(name IN ITEMS c sim sim_runtime sim_libcuda sim_nvml tool)
  if(TARGET unfrag_${name})
    list(APPEND runtime_targets unfrag_${name})
    # To change a search path when installing, CMake would pad it with empty entries, and those
    # mean the current folder. So the build has the same one, and the libraries lie side by side.
    set_target_properties(unfrag_${name} PROPERTIES EXPORT_NAME ${name}
                          INSTALL_RPATH "$ORIGIN;$ORIGIN/${bin_to_lib}" BUILD_WITH_INSTALL_RPATH ON
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
    if(SKBUILD)
      # The old kind of search path also applies to the libraries that Abseil's libraries need.
      target_link_options(unfrag_${name} PRIVATE LINKER:--disable-new-dtags)
    else()
      set_target_properties(unfrag_${name} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    endif()
  endif()
endforeach()

# Everything that `cmake --install` needs.
add_custom_target(unfrag_products)
add_dependencies(unfrag_products unfrag ${runtime_targets})

install(TARGETS ${runtime_targets} EXPORT unfragTargets
        RUNTIME COMPONENT runtime LIBRARY COMPONENT runtime
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/unfrag/c_api.h include/unfrag/sim.h include/unfrag/version.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/unfrag COMPONENT runtime)
install(DIRECTORY include/unfrag/internal
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/unfrag COMPONENT runtime)
if(SKBUILD)
  install(FILES lib/hosts/python/unfrag.pth DESTINATION ${SKBUILD_PLATLIB_DIR} COMPONENT runtime)
  # Distributions' static Abseil cannot go into a shared library, so a wheel carries the shared one.
  list(TRANSFORM runtime_targets REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE binaries)
  install(CODE "
    file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${binaries} RESOLVED_DEPENDENCIES_VAR libraries
         PRE_INCLUDE_REGEXES absl PRE_EXCLUDE_REGEXES .)
    foreach(library IN LISTS libraries)
      cmake_path(GET library FILENAME name)
      file(COPY_FILE \${library} \${CMAKE_INSTALL_PREFIX}/lib/\${name})
    endforeach()" COMPONENT runtime)
endif()

install(TARGETS unfrag EXPORT unfragTargets ARCHIVE COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/unfrag TYPE INCLUDE COMPONENT development)
install(EXPORT unfragTargets NAMESPACE unfrag:: DESTINATION ${package_dir} COMPONENT development)
write_basic_package_version_file(unfragConfigVersion.cmake COMPATIBILITY SameMajorVersion)
unfrag_describe_abseil(abseil)
configure_file(lib/cmake/unfragConfig.cmake unfragConfig.cmake @ONLY)
install(FILES lib/cmake/Abseil.cmake ${CMAKE_CURRENT_BINARY_DIR}/unfragConfig.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/unfragConfigVersion.cmake
        DESTINATION ${package_dir} COMPONENT development)

function(unfrag_install_pkg_config pc_name pc_requires pc_libraries)
  file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(lib/cmake/unfrag.pc.in ${pc_name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${pc_name}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT development)
endfunction()

get_target_property(modules unfrag LINK_LIBRARIES)
list(FILTER modules INCLUDE REGEX "^absl::")
list(TRANSFORM modules REPLACE "::" "_")
if(abseil MATCHES "^[0-9]+")
  list(TRANSFORM modules APPEND " = ${CMAKE_MATCH_0}")
endif()
list(JOIN modules ", " modules)
unfrag_install_pkg_config(unfrag "${modules}"
                          "-Wl,--exclude-libs=libunfrag.a -lstdc++ -lm -ldl -pthread")
unfrag_install_pkg_config(unfrag_c "" "")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  include(CPack)
endif()
