include(GNUInstallDirs)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

# A static library of every source file in one folder.
function(unfrag_add_tool_library folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_library(unfrag_${folder} STATIC ${sources})
  unfrag_configure_target(unfrag_${folder})
  target_link_libraries(unfrag_${folder} PUBLIC absl::statusor absl::strings absl::str_format ${ARGN})
endfunction()

unfrag_add_tool_library(gpu ${CMAKE_DL_LIBS})
target_compile_definitions(unfrag_gpu PRIVATE UNFRAG_INSTALL_LIBDIR="${CMAKE_INSTALL_LIBDIR}")
unfrag_add_tool_library(trace absl::flat_hash_map absl::flat_hash_set
                        nlohmann_json::nlohmann_json ZLIB::ZLIB)
unfrag_add_tool_library(workloads unfrag unfrag_trace)
unfrag_add_tool_library(replay unfrag unfrag_gpu unfrag_trace absl::btree absl::cleanup
                        Threads::Threads)
unfrag_add_tool_library(stress unfrag_replay unfrag_workloads)
unfrag_add_tool_library(doctor unfrag unfrag_gpu)
unfrag_add_tool_library(report unfrag_replay nlohmann_json::nlohmann_json)

# Defines one of the constants of embedded.h.
function(unfrag_embed target constant path)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(SIZE ${CMAKE_CURRENT_SOURCE_DIR}/${path} size)
  file(READ ${path} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${hex}")
  file(CONFIGURE OUTPUT ${constant}.cc @ONLY CONTENT [[
#include "lib/tool/embedded.h"
const absl::string_view unfrag::tool::@constant@("@bytes@", @size@);
]])
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${constant}.cc)
endfunction()

unfrag_embed(unfrag_gpu kPatternPtx gpu/pattern.ptx)
unfrag_embed(unfrag_doctor kDoctorPtx doctor/kernels.ptx)
unfrag_embed(unfrag_report kPageHtml report/page.html)
unfrag_embed(unfrag_report kPageCss report/page.css)
unfrag_embed(unfrag_report kPageJs report/page.js)

file(GLOB sources CONFIGURE_DEPENDS cli/*.cc)
add_executable(unfrag_tool ${sources})
unfrag_configure_target(unfrag_tool)
set_target_properties(unfrag_tool PROPERTIES OUTPUT_NAME unfrag)
target_link_libraries(unfrag_tool PRIVATE unfrag_doctor unfrag_report unfrag_stress CLI11::CLI11)
if(TARGET unfrag_sim)
  add_dependencies(unfrag_tool unfrag_sim)
endif()
target_compile_definitions(unfrag_tool PRIVATE UNFRAG_VERSION="${PROJECT_VERSION}")
# Parsing flags and printing results take no time to run, but long to optimise.
target_compile_options(unfrag_tool PRIVATE -O0)
target_compile_options(unfrag_report PRIVATE -O1)
