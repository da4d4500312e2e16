# A project of its own, on an installed unfrag:
#   cmake -S docs/examples/libtorch -B example -DCMAKE_PREFIX_PATH="PREFIX;LIBTORCH"
#   cmake --build example
cmake_minimum_required(VERSION 3.22)
project(unfrag_libtorch_example LANGUAGES CXX)

find_package(Torch REQUIRED)  # First, so that unfrag can build against it.
find_package(unfrag REQUIRED)

add_executable(train train.cpp)
target_compile_features(train PRIVATE cxx_std_20)
target_link_libraries(train PRIVATE ${TORCH_LIBRARIES} unfrag::torch)
