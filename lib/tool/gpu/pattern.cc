#include "lib/tool/gpu/pattern.h"

#include <algorithm>
#include <string>

#include "lib/core/base/status.h"
#include "lib/tool/embedded.h"

namespace unfrag::tool {

PatternKernel::PatternKernel(const Gpu& gpu)
    : gpu_(&gpu),
      simulate_(reinterpret_cast<decltype(simulate_)>(gpu.Symbol("unfrag_sim_launch_pattern"))),
      launch_(UNFRAG_CUDA(gpu, cuLaunchKernel)) {}

absl::StatusOr<PatternKernel> PatternKernel::Load(const Gpu& gpu) {
  PatternKernel kernel(gpu);
  if (kernel.simulate_ != nullptr) return kernel;
  CUmodule module = nullptr;
  const std::string text(kPatternPtx);
  UNFRAG_TRY(
      gpu.Check(UNFRAG_CUDA(gpu, cuModuleLoadData)(&module, text.c_str()), "cuModuleLoadData"));
  kernel.module_ = {module, UNFRAG_CUDA(gpu, cuModuleUnload)};
  UNFRAG_TRY(gpu.Check(UNFRAG_CUDA(gpu, cuModuleGetFunction)(&kernel.function_, module, "pattern"),
                       "cuModuleGetFunction"));
  return kernel;
}

absl::Status PatternKernel::Launch(void* block, uint64_t bytes, uint32_t seed,
                                   PatternFinding* finding, CUstream stream) const {
  constexpr uint64_t kBlockThreads = 256;
  constexpr uint64_t kMostBlocks = 4096;
  auto address = reinterpret_cast<uint64_t>(block);
  uint64_t words = (bytes + sizeof(seed) - 1) / sizeof(seed);
  if (simulate_ != nullptr) {
    return gpu_->Check(static_cast<CUresult>(simulate_(stream, address, words, seed, finding)),
                       "the pattern kernel");
  }
  void* arguments[] = {&address, &words, &seed, &finding};
  const uint64_t blocks = std::min(words / kBlockThreads + 1, kMostBlocks);
  return gpu_->Check(
      launch_(function_, blocks, 1, 1, kBlockThreads, 1, 1, 0, stream, arguments, nullptr),
      "cuLaunchKernel");
}

}  // namespace unfrag::tool
