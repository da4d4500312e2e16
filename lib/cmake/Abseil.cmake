# libunfrag.a links only with the Abseil that it was built with: each release, and some
# distributions, put its symbols in a namespace of their own.

# Sets `result` to words that tell the project's Abseil from any other, or to "" if unknown.
function(unfrag_describe_abseil result)
  set(${result} "" PARENT_SCOPE)
  get_target_property(folders absl::status INTERFACE_INCLUDE_DIRECTORIES)
  string(REGEX REPLACE "\\$<BUILD_INTERFACE:([^>]*)>" "\\1" folders "${folders}")
  foreach(folder IN LISTS folders)
    if(EXISTS ${folder}/absl/base/options.h)
      file(STRINGS ${folder}/absl/base/options.h line
           REGEX "^#define ABSL_OPTION_INLINE_NAMESPACE_NAME ")
      string(REGEX MATCH "[^ ]+$" namespace "${line}")
      file(STRINGS ${folder}/absl/base/config.h line REGEX "^#define ABSL_LTS_RELEASE_VERSION ")
      string(REGEX MATCH "[0-9]+" release "${line}")
      string(STRIP "${release} (namespace ${namespace})" words)
      set(${result} ${words} PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

# Stops if a target in `directory`, or below, links unfrag::unfrag with no Abseil or another one.
function(unfrag_check_abseil directory built_with)
  if(TARGET absl::status)
    unfrag_describe_abseil(found)
    if(NOT found OR NOT built_with OR found STREQUAL built_with)
      return()
    endif()
    set(problem "this project has Abseil ${found}, and the two do not link together")
  else()
    set(problem "none was found. Install it (apt-get install libabsl-dev on Debian or Ubuntu)")
  endif()

  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(own ${target} LINK_LIBRARIES)
    get_target_property(passed_on ${target} INTERFACE_LINK_LIBRARIES)
    if("${own};${passed_on}" MATCHES "unfrag::unfrag")
      message(FATAL_ERROR "${target} links unfrag::unfrag, which was built with Abseil "
              "${built_with}, but ${problem}. Either:\n"
              "  - build unfrag with your Abseil: add_subdirectory or FetchContent it after Abseil,"
              " or install it again with -DCMAKE_PREFIX_PATH=<your Abseil>; or\n"
              "  - link unfrag::c and include unfrag/c_api.h, which need no Abseil.")
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    unfrag_check_abseil(${child} "${built_with}")
  endforeach()
endfunction()
