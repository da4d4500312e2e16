# Finds what the chosen parts need, and names everything that is missing in one message.

find_package(Threads REQUIRED)

set(missing_packages)
macro(unfrag_require package target debian_package)
  if(NOT TARGET ${target})
    find_package(${package} QUIET)
  endif()
  if(NOT TARGET ${target})
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

unfrag_require(absl absl::status libabsl-dev)
if(UNFRAG_BUILD_TOOL OR UNFRAG_BUILD_TESTS)
  unfrag_require(CLI11 CLI11::CLI11 libcli11-dev)
  unfrag_require(nlohmann_json nlohmann_json::nlohmann_json nlohmann-json3-dev)
  unfrag_require(ZLIB ZLIB::ZLIB zlib1g-dev)
endif()
if(UNFRAG_BUILD_TESTS)
  unfrag_require(GTest GTest::gmock libgmock-dev)
  unfrag_require(benchmark benchmark::benchmark libbenchmark-dev)
endif()
if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "unfrag needs libraries that were not found. On Debian or Ubuntu:\n"
          "  sudo apt-get install ${missing_packages}\n"
          "Elsewhere, install the same libraries (Abseil must be 20210324 or newer) and, if need "
          "be, name their prefix in the environment variable CMAKE_PREFIX_PATH.")
endif()

# The last two suffixes are where NVIDIA's Python wheels put the headers.
find_path(UNFRAG_CUDA_INCLUDE_DIR cudaTypedefs.h
          HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
          PATH_SUFFIXES include nvidia/cu13/include nvidia/cuda_runtime/include
          DOC "The folder that holds cuda.h, of CUDA 12.0 or newer")
if(UNFRAG_CUDA_INCLUDE_DIR)
  file(STRINGS ${UNFRAG_CUDA_INCLUDE_DIR}/cuda.h cuda_version REGEX "^#define CUDA_VERSION ")
  string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
endif()
if(NOT UNFRAG_CUDA_INCLUDE_DIR OR cuda_version LESS 12000)
  unset(UNFRAG_CUDA_INCLUDE_DIR CACHE)
  message(FATAL_ERROR "unfrag needs the headers of CUDA 12.0 or newer, and nothing else of the "
          "toolkit. Set CUDA_HOME to a toolkit, or fetch the headers alone:\n"
          "  python3 -m pip install --target cuda-headers nvidia-cuda-runtime\n"
          "  export CUDA_HOME=$PWD/cuda-headers")
endif()
