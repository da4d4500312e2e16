// For C++ programs that use libtorch. Link the CMake target unfrag::torch.

#ifndef UNFRAG_LIBTORCH_H_
#define UNFRAG_LIBTORCH_H_

namespace unfrag {

// Makes unfrag libtorch's CUDA allocator for the rest of the process. Call it before the first CUDA
// tensor; it does not start CUDA. `options` is text such as "budget=24GiB", and the environment
// variable UNFRAG applies on top of it. Returns false, and does nothing, if UNFRAG is "off". Throws
// c10::Error for a bad option, or if it comes too late.
bool InstallInLibtorch(const char* options = "");

}  // namespace unfrag

#endif  // UNFRAG_LIBTORCH_H_
