file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
unfrag_add_test(sim_test SOURCES ${sources} LIBRARIES unfrag_sim Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(sim_test PROPERTIES UNITY_BUILD ON)
