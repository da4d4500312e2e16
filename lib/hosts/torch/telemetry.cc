// The methods of Allocator behind PyTorch's statistics, snapshots and memory history.

#include <algorithm>

#include "allocator.h"
#include "segments.h"

namespace unfrag::torch_adapter {

caching::DeviceStats Allocator::getDeviceStats(DeviceIndex device) {
  Device& target = heap_.device(device);
  caching::DeviceStats stats = stock_.getDeviceStats(device);
  heap_.ledger().WriteTo(device, stats);
  target.footprint.AddTo(stats);
  return stats;
}

void Allocator::resetAccumulatedStats(DeviceIndex device) {
  heap_.device(device).footprint.ResetTotals();
  heap_.ledger().ResetTotals(device);
  stock_.resetAccumulatedStats(device);
}

void Allocator::resetPeakStats(DeviceIndex device) {
  heap_.device(device).footprint.ResetPeaks();
  heap_.ledger().ResetPeaks(device);
  stock_.resetPeakStats(device);
}

std::vector<caching::StreamSegmentSize> Allocator::getExpandableSegmentSizes(DeviceIndex device) {
  const unfrag_stats stats = CoreStats(device);
  return {{nullptr, true, stats.small_chunk_bytes},
          {nullptr, false, stats.physical_bytes - stats.small_chunk_bytes}};
}

caching::SnapshotInfo Allocator::snapshot(MempoolId_t pool, bool include_traces) {
  caching::SnapshotInfo info = stock_.snapshot(pool, include_traces);
  // PyTorch refuses this value, so it tells `unfrag report` which allocator the job ran under.
  info.config_metadata.max_split_size = 0;
  info.device_traces.clear();
  std::function<time_t(c10::approx_time_t)> to_nanoseconds;
  if (include_traces) to_nanoseconds = clock_.makeConverter();

  for (const auto& device : heap_.devices()) {
    History& history = device->history;
    // This is the only sign that NCCL gives of registering a pool: it adds a tracker, and then asks
    // for the pool's segments.
    if (pool != kNoPool && history.has_trackers()) device->pools.Pin(pool, UNFRAG_PIN_REGISTRATION);

    history.CatchUp();
    size_t active_bytes = 0;
    for (auto& segment : DescribeSegments(device->index, device->pools, heap_.ledger())) {
      if (pool != kNoPool && segment.owner_private_pool_id != pool) continue;
      active_bytes += segment.active_size;
      info.segments.push_back(std::move(segment));
    }
    if (include_traces) {
      for (TraceEntry& entry : info.device_traces.emplace_back(history.Entries())) {
        entry.time_.t_ = to_nanoseconds(entry.time_.approx_t_) / 1000;
      }
    }
    history.Record(history.MakeEntry(TraceEntry::SNAPSHOT, nullptr, active_bytes, nullptr, pool));
  }
  return info;
}

// Blocks of the stock allocator pass through the heap, but its segments do not.
void Allocator::ForwardStockSegments() {
  stock_.attachAllocatorTraceTracker([this](const TraceEntry& entry) {
    const TraceEntry::Action action = entry.action_;
    if (action == TraceEntry::SEGMENT_ALLOC || action == TraceEntry::SEGMENT_FREE ||
        action == TraceEntry::SEGMENT_MAP || action == TraceEntry::SEGMENT_UNMAP ||
        action == TraceEntry::OOM) {
      heap_.device(entry.device_).history.Record(entry);
    }
  });
}

bool Allocator::isHistoryEnabled() {
  return heap_.device(c10::cuda::current_device()).history.enabled();
}

void Allocator::recordHistory(bool enabled, caching::CreateContextFn gather_stack,
                              size_t max_entries, RecordContext stacks, bool clear,
                              const std::vector<std::string>& skip_actions) {
  History::Settings settings{enabled, gather_stack, stacks, std::max<size_t>(max_entries, 1)};
  for (const std::string& action : skip_actions) {
    settings.skipped.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(action));
  }
  stock_.recordHistory(enabled, gather_stack, max_entries, stacks, clear, skip_actions);
  for (const auto& device : heap_.devices()) device->history.Configure(settings, clear);
}

void Allocator::recordAnnotation(const std::vector<std::pair<std::string, std::string>>& fields) {
  stock_.recordAnnotation(fields);
}

void Allocator::pushCompileContext(std::string& context) {
  Labels::OfThisThread().compile_contexts.push_back(context);
}

void Allocator::popCompileContext() {
  std::vector<std::string>& contexts = Labels::OfThisThread().compile_contexts;
  if (!contexts.empty()) contexts.pop_back();
}

void Allocator::setUserMetadata(const std::string& metadata) {
  Labels::OfThisThread().metadata = metadata;
}

std::string Allocator::getUserMetadata() { return Labels::OfThisThread().metadata; }

void Allocator::attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) {
  stock_.attachOutOfMemoryObserver(observer);
  heap_.AddOutOfMemoryObserver(std::move(observer));
}

void Allocator::attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) {
  for (const auto& device : heap_.devices()) device->history.AddTracker(tracker);
}

#ifdef UNFRAG_TORCH_HAS_ANNOTATE
void Allocator::annotateMemory(const void* address, const std::string& metadata) {
  const std::optional<Block> block = heap_.ledger().Find(address);
  TORCH_CHECK(block, "unfrag: no live allocation starts at ", address);
  History& history = heap_.device(block->device).history;
  TraceEntry entry = history.MakeEntry(TraceEntry::ANNOTATE, address, block->bytes, block->stream,
                                       block->pool, history.GatherStack(RecordContext::ALLOC));
  entry.user_metadata_ = metadata;
  history.Record(std::move(entry));
}
#endif

#ifdef UNFRAG_TORCH_HAS_STACK_QUERY
Stack Allocator::getContextForPointer(const void* address) {
  const std::optional<Block> block = heap_.ledger().FindContaining(address);
  return block ? block->stack : nullptr;
}
#endif

}  // namespace unfrag::torch_adapter
