#ifndef UNFRAG_LIB_TOOL_REPLAY_VERIFIER_H_
#define UNFRAG_LIB_TOOL_REPLAY_VERIFIER_H_

#include <cstdint>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "lib/tool/gpu/gpu.h"
#include "lib/tool/trace/trace.h"

namespace unfrag::tool {

// Checks that blocks keep their bytes. It never waits: reads are copies queued into pinned memory,
// and are compared once the caller has waited for the device. A finding is kDataLoss.
class Verifier {
 public:
  Verifier(const Gpu& gpu, const Trace& trace, uint64_t stride)
      : gpu_(gpu), trace_(trace), stride_(stride) {}

  // Notes a block as live, unless it overlaps another.
  absl::Status Add(uint32_t block, void* address);
  void Remove(void* address) { live_.erase(reinterpret_cast<uint64_t>(address)); }

  absl::Status QueueWrite(uint32_t block, void* address, CUstream stream) const;
  absl::Status QueueRead(uint32_t block, void* address, CUstream stream);
  // Call when all queued reads have ended.
  absl::Status CompareReads();

 private:
  // A word of a block, or all of a block shorter than that.
  struct Probe {
    uint32_t block = 0;
    uint32_t bytes = 0;
    uint64_t offset = 0;

    uint32_t Pattern() const;
  };

  template <typename Visit>
  absl::Status ForEachProbe(uint32_t block, void* address, Visit visit) const;
  uint32_t& Slot(size_t read);
  std::string Describe(uint32_t block) const;

  const Gpu& gpu_;
  const Trace& trace_;
  uint64_t stride_;
  absl::btree_map<uint64_t, uint32_t> live_;  // Blocks by address.
  std::vector<Probe> reads_;
  std::vector<Gpu::Owned<void>> slabs_;  // A slot for each of reads_.
};

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_REPLAY_VERIFIER_H_
