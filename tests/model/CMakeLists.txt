add_library(unfrag_model STATIC blocks.cc buffers.cc checks.cc device.cc disturbances.cc
            generator.cc model.cc pools.cc program.cc runner.cc shrink.cc streams.cc)
unfrag_configure_target(unfrag_model)
target_compile_options(unfrag_model PRIVATE -O1)
target_link_libraries(unfrag_model PUBLIC unfrag unfrag_gpu unfrag_sim)

add_executable(model_test main.cc)
unfrag_configure_target(model_test)
target_compile_options(model_test PRIVATE -O0)
target_link_libraries(model_test PRIVATE unfrag_model)

if(CMAKE_CXX_FLAGS MATCHES "sanitize=")
  add_test(NAME model_programs COMMAND model_test --seed=1000000 --operations=50000)
else()
  add_test(NAME model_programs COMMAND model_test)
endif()

# Failures that generated programs once found.
file(GLOB traces CONFIGURE_DEPENDS traces/*.txt)
add_test(NAME model_traces COMMAND model_test ${traces})

# The fuzzer comes with any Clang build under AddressSanitizer.
if(CMAKE_CXX_COMPILER_ID MATCHES Clang AND CMAKE_CXX_FLAGS MATCHES "sanitize=[a-z,]*address")
  target_compile_options(unfrag PRIVATE -fsanitize=fuzzer-no-link)
  add_executable(model_fuzz model_fuzz.cc)
  unfrag_configure_target(model_fuzz)
  target_link_libraries(model_fuzz PRIVATE unfrag_model -fsanitize=fuzzer)
  add_test(NAME model_fuzz COMMAND model_fuzz -seed=1 -runs=150 -max_len=2048 -len_control=0)
else()
  # Never built; it gives clang-tidy its compile command.
  add_library(model_fuzz_source OBJECT EXCLUDE_FROM_ALL model_fuzz.cc)
  unfrag_configure_target(model_fuzz_source)
  set_target_properties(model_fuzz_source PROPERTIES UNITY_BUILD OFF)
endif()
