file(GLOB sources CONFIGURE_DEPENDS *.cc)
unfrag_add_test(buffers_test SOURCES ${sources} LIBRARIES unfrag_test_support)
unfrag_also_test_as_on_a_gpu(buffers_test)
