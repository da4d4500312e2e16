# The parts that need no driver share one program.
file(GLOB sources CONFIGURE_DEPENDS *_test.cc ../policy/*_test.cc ../space/*_test.cc ../compaction/*_test.cc)
unfrag_add_test(parts_test SOURCES ${sources}
                LIBRARIES unfrag_test_support absl::btree absl::flat_hash_map absl::flat_hash_set
                          absl::inlined_vector)
