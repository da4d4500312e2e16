#ifndef UNFRAG_LIB_TOOL_REPLAY_VERIFIER_H_
#define UNFRAG_LIB_TOOL_REPLAY_VERIFIER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "lib/tool/gpu/pattern.h"
#include "lib/tool/trace/trace.h"

namespace unfrag::tool {

// Checks that the blocks of one thread keep every byte. It never waits: kernels leave what they
// find in pinned memory, which is read once the caller has waited for the device. A fault is
// kDataLoss.
class Verifier {
 public:
  Verifier(const Gpu& gpu, PatternKernel kernel, const Trace& trace, uint32_t thread)
      : gpu_(gpu), kernel_(std::move(kernel)), trace_(trace), thread_(thread) {}

  // Notes a block as live, unless it overlaps another.
  absl::Status Add(uint32_t block, void* address);
  void Remove(void* address) { live_.erase(reinterpret_cast<uint64_t>(address)); }

  absl::Status QueueWrite(uint32_t block, void* address, CUstream stream) const;
  absl::Status QueueCheck(uint32_t block, void* address, CUstream stream);
  // Call when all queued checks have ended.
  absl::Status ReadFindings();

 private:
  uint32_t Seed(uint32_t block) const;
  PatternFinding& Finding(size_t check);
  std::string Describe(uint32_t block) const;

  const Gpu& gpu_;
  PatternKernel kernel_;
  const Trace& trace_;
  uint32_t thread_;
  absl::btree_map<uint64_t, uint32_t> live_;  // Blocks by address.
  std::vector<uint32_t> checked_;             // The block of each queued check.
  std::vector<Gpu::Owned<void>> slabs_;       // A finding for each of them.
};

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPLAY_VERIFIER_H_
