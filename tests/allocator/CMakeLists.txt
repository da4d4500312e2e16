find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
unfrag_add_test(allocator_test SOURCES ${sources}
                LIBRARIES unfrag_test_support unfrag_replay nlohmann_json::nlohmann_json)
unfrag_also_test_as_on_a_gpu(allocator_test)
# Lets warm_path_test.cc count the library's calls of operator new, and not the driver's.
target_link_options(allocator_test PRIVATE LINKER:--wrap=_Znwm LINKER:--wrap=_Znam)

add_test(NAME promises_page
         COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_promises.cmake)
