# Links the shared library, so a function that it fails to export cannot go unnoticed.
unfrag_add_test(c_abi_test SOURCES c_abi_test.cc shared_allocators_test.cc
                LIBRARIES unfrag::c unfrag_sim)

add_executable(free_at_exit free_at_exit.cc)
unfrag_configure_target(free_at_exit)
target_link_libraries(free_at_exit PRIVATE unfrag::c unfrag_sim)
add_test(NAME c_abi_free_at_exit COMMAND free_at_exit)
set_tests_properties(c_abi_free_at_exit PROPERTIES FAIL_REGULAR_EXPRESSION ".")
add_dependencies(c_abi_test free_at_exit)

add_test(NAME c_abi_exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.sh
         $<TARGET_FILE:unfrag_c> ${PROJECT_SOURCE_DIR}/include/unfrag/c_api.h)
