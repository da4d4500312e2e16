# libunfrag_c.so: the same objects as libunfrag.a, showing only the C ABI.
add_library(unfrag_c SHARED $<TARGET_OBJECTS:unfrag>)
add_library(unfrag::c ALIAS unfrag_c)
target_include_directories(unfrag_c INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(unfrag_c PRIVATE unfrag)
target_link_options(unfrag_c PRIVATE LINKER:--as-needed
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(unfrag_c PROPERTIES LINKER_LANGUAGE CXX)
if(NOT UNFRAG_INSTALL)
  set_target_properties(unfrag_c PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

target_compile_definitions(unfrag PRIVATE UNFRAG_VERSION_TEXT="${PROJECT_VERSION}")
# For projects that enable C alone.
target_link_libraries(unfrag INTERFACE $<$<LINK_LANGUAGE:C>:stdc++> $<$<LINK_LANGUAGE:C>:m>)
