# A project of its own, on an installed unfrag:
#   cmake -S docs/examples/cuda -B examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build examples
cmake_minimum_required(VERSION 3.22)
project(unfrag_cuda_examples LANGUAGES CXX CUDA)

find_package(unfrag REQUIRED)

foreach(name IN ITEMS device_buffer memory_resource thrust_sort)
  add_executable(${name} ${name}.cu)
  target_link_libraries(${name} PRIVATE unfrag::unfrag)
endforeach()
target_compile_definitions(memory_resource PRIVATE LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
