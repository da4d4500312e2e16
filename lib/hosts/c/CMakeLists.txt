# The C ABI is part of libunfrag.a.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
target_sources(unfrag PRIVATE ${sources})

# libunfrag_c.so: the same objects as libunfrag.a, showing only the C ABI.
add_library(unfrag_c SHARED $<TARGET_OBJECTS:unfrag>)
add_library(unfrag::c ALIAS unfrag_c)
target_include_directories(unfrag_c INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(unfrag_c PRIVATE unfrag)
target_link_options(unfrag_c PRIVATE LINKER:--as-needed
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(unfrag_c PROPERTIES LINKER_LANGUAGE CXX)
# A wheel cannot hold links, and copies would each have shared allocators of their own.
if(NOT SKBUILD)
  set_target_properties(unfrag_c PROPERTIES VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR})
endif()
if(NOT UNFRAG_INSTALL)
  set_target_properties(unfrag_c PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

target_compile_definitions(unfrag PRIVATE UNFRAG_VERSION_TEXT="${PROJECT_VERSION}")
# The C ABI catches std::bad_alloc, even inside a project that is built without exceptions.
target_compile_options(unfrag PRIVATE -fexceptions)
# A plugin that links libunfrag.a exports nothing of it. The C ABI must be visible in the objects,
# for libunfrag_c.so, so the linker hides that part.
set_target_properties(unfrag PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# Hidden code is inlined further, and GCC 12 then takes the leaves of Abseil's B-tree for too short.
target_compile_options(unfrag PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds>)
set(in_a_library $<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>>)
target_link_options(unfrag INTERFACE
                    $<HOST_LINK:$<${in_a_library}:LINKER:--exclude-libs=libunfrag.a>>)
# For projects that enable C alone.
target_link_libraries(unfrag INTERFACE $<$<LINK_LANGUAGE:C>:stdc++> $<$<LINK_LANGUAGE:C>:m>)
