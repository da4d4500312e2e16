file(GLOB sources CONFIGURE_DEPENDS *.cc)
unfrag_add_test(buffers_test SOURCES ${sources} LIBRARIES unfrag_test_support)
