#ifndef UNFRAG_LIB_TOOL_GPU_PATTERN_H_
#define UNFRAG_LIB_TOOL_GPU_PATTERN_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "lib/sim/api/pattern_kernel.h"
#include "lib/tool/gpu/gpu.h"

namespace unfrag::tool {

using sim::PatternFinding;

// Fills a block with a pattern, or checks every byte of it, on a GPU or on the simulator. It works
// in whole 32-bit words, which the alignment of any allocator leaves room for.
class PatternKernel {
 public:
  static absl::StatusOr<PatternKernel> Load(const Gpu& gpu);

  absl::Status Write(void* block, uint64_t bytes, uint32_t seed, CUstream stream) const {
    return Launch(block, bytes, seed, nullptr, stream);
  }
  // `finding` lies in pinned memory, and may be read once the stream has run the kernel.
  absl::Status Check(void* block, uint64_t bytes, uint32_t seed, PatternFinding& finding,
                     CUstream stream) const {
    finding = {};
    return Launch(block, bytes, seed, &finding, stream);
  }

 private:
  explicit PatternKernel(const Gpu& gpu);
  absl::Status Launch(void* block, uint64_t bytes, uint32_t seed, PatternFinding* finding,
                      CUstream stream) const;

  const Gpu* gpu_;
  decltype(&sim::unfrag_sim_launch_pattern) simulate_;  // Null on a GPU.
  decltype(&cuLaunchKernel) launch_;
  Gpu::Owned<CUmod_st> module_;
  CUfunction function_ = nullptr;
};

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_GPU_PATTERN_H_
