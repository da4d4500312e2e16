include(GNUInstallDirs)
find_package(ZLIB REQUIRED)

# A static library of every source file in one folder.
function(unfrag_add_perf_library folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_library(unfrag_${folder} STATIC ${sources})
  unfrag_configure_target(unfrag_${folder})
  target_link_libraries(unfrag_${folder} PUBLIC absl::statusor absl::strings absl::str_format ${ARGN})
endfunction()

unfrag_add_perf_library(gpu ${CMAKE_DL_LIBS})
target_compile_definitions(unfrag_gpu PRIVATE UNFRAG_INSTALL_LIBDIR="${CMAKE_INSTALL_LIBDIR}")
unfrag_add_perf_library(trace absl::flat_hash_map ZLIB::ZLIB)
unfrag_add_perf_library(replay unfrag unfrag_gpu unfrag_trace absl::btree)
unfrag_add_perf_library(workloads unfrag_trace)

find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS cli/*.cc)
add_executable(unfrag_tool ${sources})
unfrag_configure_target(unfrag_tool)
set_target_properties(unfrag_tool PROPERTIES OUTPUT_NAME unfrag)
target_link_libraries(unfrag_tool PRIVATE unfrag_replay unfrag_workloads CLI11::CLI11
                      nlohmann_json::nlohmann_json)
if(TARGET unfrag_sim)
  add_dependencies(unfrag_tool unfrag_sim)
endif()

set(demo_trace ${CMAKE_CURRENT_SOURCE_DIR}/traces/vit-infer.csv.gz)
target_compile_definitions(unfrag_tool PRIVATE UNFRAG_VERSION="${PROJECT_VERSION}"
                           UNFRAG_DEMO_TRACE="${demo_trace}")
# Parsing flags and printing results take no time to run, but long to optimise.
target_compile_options(unfrag_tool PRIVATE -O0)
if(NOT EXISTS ${PROJECT_SOURCE_DIR}/lib/allocator)
  set_target_properties(unfrag_tool PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
