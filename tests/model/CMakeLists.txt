add_library(unfrag_model STATIC blocks.cc buffers.cc checks.cc device.cc disturbances.cc evictor.cc
            generator.cc graphs.cc model.cc pools.cc program.cc runner.cc shrink.cc streams.cc
            unseen_work.cc)
unfrag_configure_target(unfrag_model)
target_compile_options(unfrag_model PRIVATE -O1)
target_link_libraries(unfrag_model PUBLIC unfrag_gpu unfrag_sim)

add_executable(model_test main.cc)
unfrag_configure_target(model_test)
target_compile_options(model_test PRIVATE -O0)
target_link_libraries(model_test PRIVATE unfrag_model unfrag)

if(CMAKE_CXX_FLAGS MATCHES "sanitize=")
  add_test(NAME model_programs COMMAND model_test --seed=1000000 --operations=80000)
else()
  add_test(NAME model_programs COMMAND model_test)
endif()

# Failures that generated programs once found, and cases that they seldom reach.
file(GLOB traces CONFIGURE_DEPENDS traces/*.txt)
add_test(NAME model_traces COMMAND model_test ${traces})

# The fuzzer comes with any Clang build under AddressSanitizer.
if(CMAKE_CXX_COMPILER_ID MATCHES Clang AND CMAKE_CXX_FLAGS MATCHES "sanitize=[a-z,]*address")
  # The core never compares the fuzzer's bytes themselves, and tracing that would slow every test.
  target_compile_options(unfrag PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)
  add_executable(model_fuzz model_fuzz.cc)
  unfrag_configure_target(model_fuzz)
  target_link_libraries(model_fuzz PRIVATE unfrag_model unfrag -fsanitize=fuzzer)
  add_test(NAME model_fuzz COMMAND model_fuzz -seed=1 -runs=150 -max_len=2048 -len_control=0)
else()
  # Never built; it gives clang-tidy its compile command.
  add_library(model_fuzz_source OBJECT EXCLUDE_FROM_ALL model_fuzz.cc)
  unfrag_configure_target(model_fuzz_source)
  set_target_properties(model_fuzz_source PROPERTIES UNITY_BUILD OFF)
endif()

# Planting the bugs takes minutes, so this only sees that each still fits the code.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME model_planted_bugs_apply
         COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/plant_bugs.py --check)

# For plant_bugs.py. Its one changed file comes first in the link, and so replaces the same
# functions of a core in which nothing is inlined. Each bug then takes seconds to build.
if(UNFRAG_PLANTED_FILE)
  get_target_property(core_sources unfrag SOURCES)
  add_library(unfrag_unoptimised STATIC ${core_sources})
  target_compile_definitions(unfrag_unoptimised PRIVATE UNFRAG_VERSION_TEXT="planted")
  target_link_libraries(unfrag_unoptimised PUBLIC $<TARGET_PROPERTY:unfrag,LINK_LIBRARIES>)
  add_executable(model_test_planted ${UNFRAG_PLANTED_FILE} main.cc)
  foreach(target unfrag_unoptimised model_test_planted)
    unfrag_configure_target(${target})
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
  set_target_properties(model_test_planted PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(model_test_planted PRIVATE unfrag_model unfrag_unoptimised)
  target_link_options(model_test_planted PRIVATE LINKER:--allow-multiple-definition)
endif()
