add_library(unfrag_bench_cases STATIC
            adapter.cc bench.cc growth.cc kv_cache.cc scale.cc script.cc slow_driver.cc speed.cc
            summary.cc)
unfrag_configure_target(unfrag_bench_cases)
target_link_libraries(unfrag_bench_cases PUBLIC unfrag_peer_support benchmark::benchmark)

add_executable(unfrag_bench main.cc)
unfrag_configure_target(unfrag_bench)
target_link_libraries(unfrag_bench PRIVATE unfrag_bench_cases CLI11::CLI11)
target_compile_definitions(unfrag_bench PRIVATE
                           UNFRAG_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
# Parsing flags takes no time to run, but long to optimise.
target_compile_options(unfrag_bench PRIVATE -O0)
