// What a workload is written with.

#ifndef UNFRAG_LIB_TOOL_WORKLOADS_PROGRAM_H_
#define UNFRAG_LIB_TOOL_WORKLOADS_PROGRAM_H_

#include <cstdint>
#include <functional>
#include <random>
#include <utility>
#include <vector>

#include "lib/tool/trace/trace.h"
#include "lib/tool/workloads/description.h"

namespace unfrag::tool {

inline constexpr uint64_t kMebibyte = uint64_t{1} << 20;
inline constexpr uint64_t kHalfBytes = 2;
inline constexpr uint64_t kFloatBytes = 4;

using Tensor = uint32_t;

class Program {
 public:
  explicit Program(uint64_t seed) : random_(seed) {}

  // The standard's distributions differ between libraries; its engines do not.
  uint64_t Between(uint64_t least, uint64_t most) { return least + random_() % (most - least + 1); }
  // Mostly short, as prompts are.
  uint64_t Skewed(uint64_t least, uint64_t most) { return Between(least, Between(least, most)); }

  Tensor New(uint64_t bytes, uint64_t stream = 0) {
    return builder_.Alloc({.bytes = bytes, .stream = *builder_.Stream(stream)});
  }
  void Use(Tensor tensor, uint64_t stream) { builder_.Use(tensor, *builder_.Stream(stream)); }
  void Free(Tensor tensor) { builder_.Free(tensor); }
  void Free(const std::vector<Tensor>& tensors) {
    for (const Tensor tensor : tensors) Free(tensor);
  }
  // Makes the new tensor while the old one is still live, as an operator does.
  void Replace(Tensor& tensor, uint64_t bytes, uint64_t stream = 0) {
    Free(std::exchange(tensor, New(bytes, stream)));
  }
  uint64_t Bytes(Tensor tensor) const { return builder_.trace().blocks[tensor].bytes; }
  TraceBuilder& builder() { return builder_; }

 private:
  std::mt19937_64 random_;
  TraceBuilder builder_;
};

// A workload allocates what lasts, and returns one iteration.
using Iteration = std::function<void()>;

// What a layer keeps for the backward pass.
struct SavedLayer {
  std::vector<Tensor> activations;
  std::vector<uint64_t> weight_bytes;
};

// Frees the layers last to first, as their gradients appear. Returns the weights' gradients.
inline std::vector<Tensor> Backward(Program& program, std::vector<SavedLayer> layers) {
  std::vector<Tensor> gradients;
  Tensor flowing = program.New(kFloatBytes);
  for (; !layers.empty(); layers.pop_back()) {
    for (auto& saved = layers.back().activations; !saved.empty(); saved.pop_back()) {
      program.Replace(flowing, program.Bytes(saved.back()));
      program.Free(saved.back());
    }
    for (const uint64_t bytes : layers.back().weight_bytes) gradients.push_back(program.New(bytes));
  }
  program.Free(flowing);
  return gradients;
}

// In short_jobs.cc: shapes that change at every step.
Iteration Transformer(Program& program);
Iteration Vision(Program& program);
Iteration Serving(Program& program);
Iteration Checkerboard(Program& program);

// In long_jobs.cc: lifetimes that wear an allocator down over many steps.
Iteration Prefetch(Program& program);
Iteration Pipeline(Program& program);
Iteration Hooks(Program& program);
Iteration KvCache(Program& program);
Iteration Eviction(Program& program);

// In described_job.cc. The description has passed its check, and outlives the iteration.
Iteration Described(Program& program, const Description& description);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_WORKLOADS_PROGRAM_H_
