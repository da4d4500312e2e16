#ifndef UNFRAG_TORCH_ADAPTER_HISTORY_H_
#define UNFRAG_TORCH_ADAPTER_HISTORY_H_

#include <atomic>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "common.h"
#include "ledger.h"
#include "pools.h"

namespace unfrag::torch_adapter {

using caching::RecordContext;
using caching::TraceEntry;

// What a thread has asked to have written on its history entries.
struct Labels {
  std::vector<std::string> compile_contexts;
  std::string metadata;

  static Labels& OfThisThread();
};

// One device's memory history in PyTorch's terms, and the trackers that listen to it.
class History {
 public:
  struct Settings {
    bool enabled = false;
    caching::CreateContextFn gather_stack = nullptr;
    RecordContext stacks = RecordContext::NEVER;
    size_t max_entries = 1;
    std::vector<TraceEntry::Action> skipped;
  };

  History(DeviceIndex device, const Pools& pools) : device_(device), pools_(pools) {}

  // Whether anyone wants entries. The methods that make entries may be skipped if not.
  bool active() const { return active_.load(std::memory_order_relaxed); }
  bool enabled() const;
  bool has_trackers() const;

  void Configure(Settings settings, bool clear);
  void AddTracker(caching::AllocatorTraceTracker tracker);

  // The caller's stack, if stacks are wanted at this level. It takes the GIL, so hold no lock.
  Stack GatherStack(RecordContext level) const;

  TraceEntry MakeEntry(TraceEntry::Action action, const void* address, size_t bytes,
                       cudaStream_t stream = nullptr, MempoolId_t pool = kNoPool,
                       Stack stack = nullptr) const;
  void Record(TraceEntry entry);
  void RecordAllocation(void* address, const Block& block);
  void RecordFree(void* address, const Block& block);
  // Records the chunks that the core has mapped or vacated since the last call.
  void CatchUp(const Stack& stack = nullptr);

  std::vector<TraceEntry> Entries() const;

 private:
  void TellTrackersOfSegment(TraceEntry::Action action, void* address, const Block& block);
  void RecordLocked(TraceEntry entry);
  std::vector<unfrag_event> TakeCoreEvents(unfrag_allocator* core);

  const DeviceIndex device_;
  const Pools& pools_;
  std::atomic<bool> active_ = false;

  mutable std::mutex mutex_;
  Settings settings_;
  std::vector<caching::AllocatorTraceTracker> trackers_;
  std::deque<TraceEntry> entries_;
  bool following_core_ = false;
  bool started_core_history_ = false;
  uint64_t next_core_event_ = 0;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_HISTORY_H_
