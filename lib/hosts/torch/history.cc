#include "history.h"

#include <algorithm>

namespace unfrag::torch_adapter {
namespace {

// More than the core adds between two of PyTorch's calls, even in a trim of a whole device.
constexpr uint64_t kCoreEventsKept = 1 << 16;

}  // namespace

Labels& Labels::OfThisThread() {
  thread_local Labels labels;
  return labels;
}

bool History::enabled() const {
  std::lock_guard lock(mutex_);
  return settings_.enabled;
}

bool History::has_trackers() const {
  std::lock_guard lock(mutex_);
  return !trackers_.empty();
}

void History::Configure(Settings settings, bool clear) {
  CatchUp();
  {
    std::lock_guard lock(mutex_);
    settings_ = std::move(settings);
    if (clear || !settings_.enabled) entries_.clear();
    active_ = settings_.enabled || !trackers_.empty();
    if (!active_) {
      following_core_ = false;
      if (std::exchange(started_core_history_, false)) {
        Check(unfrag_set_history_limit(Core(device_), 0));
      }
    }
  }
  CatchUp();
}

void History::AddTracker(caching::AllocatorTraceTracker tracker) {
  std::lock_guard lock(mutex_);
  trackers_.push_back(std::move(tracker));
  active_ = true;
}

Stack History::GatherStack(RecordContext level) const {
  caching::CreateContextFn gather = nullptr;
  if (std::lock_guard lock(mutex_); settings_.enabled && settings_.stacks >= level) {
    gather = settings_.gather_stack;
  }
  return gather != nullptr ? gather() : nullptr;
}

TraceEntry History::MakeEntry(TraceEntry::Action action, const void* address, size_t bytes,
                              cudaStream_t stream, MempoolId_t pool, Stack stack) const {
  const Labels& labels = Labels::OfThisThread();
  return {action,
          device_,
          reinterpret_cast<size_t>(address),
          bytes,
          stream,
          pool,
          c10::getApproximateTime(),
          std::move(stack),
          labels.compile_contexts.empty() ? "N/A" : labels.compile_contexts.back(),
          labels.metadata};
}

void History::Record(TraceEntry entry) {
  std::lock_guard lock(mutex_);
  RecordLocked(std::move(entry));
}

void History::RecordLocked(TraceEntry entry) {
  if (settings_.stacks < RecordContext::ALLOC) entry.context_ = nullptr;
  for (const auto& tracker : trackers_) tracker(entry);
  const auto& skipped = settings_.skipped;
  if (!settings_.enabled || std::count(skipped.begin(), skipped.end(), entry.action_) != 0) return;
  entries_.push_back(std::move(entry));
  while (entries_.size() > settings_.max_entries) entries_.pop_front();
}

void History::RecordAllocation(void* address, const Block& block) {
  CatchUp(block.stack);
  TellTrackersOfSegment(TraceEntry::SEGMENT_ALLOC, address, block);
  TraceEntry entry =
      MakeEntry(TraceEntry::ALLOC, address, block.bytes, block.stream, block.pool, block.stack);
  if (block.source == Source::kCore && IsOnHost(device_, address)) {
    if (!entry.user_metadata_.empty()) entry.user_metadata_ += "; ";
    entry.user_metadata_ +=
        block.spilled ? "spilled to host memory" : "overflowed into host memory";
  }
  Record(std::move(entry));
}

void History::RecordFree(void* address, const Block& block) {
  Stack stack = GatherStack(RecordContext::ALL);
  if (stack == nullptr) stack = block.stack;
  for (const auto action : {TraceEntry::FREE_REQUESTED, TraceEntry::FREE_COMPLETED}) {
    Record(MakeEntry(action, address, block.bytes, block.stream, block.pool, stack));
  }
  TellTrackersOfSegment(TraceEntry::SEGMENT_FREE, address, block);
}

// NCCL's tracker registers and deregisters on these two actions alone.
void History::TellTrackersOfSegment(TraceEntry::Action action, void* address, const Block& block) {
  if (block.source != Source::kDedicated) return;
  const TraceEntry entry =
      MakeEntry(action, address, Rounded(block.bytes), block.stream, block.pool);
  std::lock_guard lock(mutex_);
  for (const auto& tracker : trackers_) tracker(entry);
}

std::vector<unfrag_event> History::TakeCoreEvents(unfrag_allocator* core) {
  std::vector<unfrag_event> events;
  const auto keep = [](void* list, const unfrag_event* event) {
    static_cast<std::vector<unfrag_event>*>(list)->push_back(*event);
  };
  Check(unfrag_visit_history(core, next_core_event_, keep, &events));
  if (!events.empty()) next_core_event_ = events.back().sequence + 1;
  return events;
}

void History::CatchUp(const Stack& stack) {
  unfrag_allocator* core = unfrag_shared_find(device_);
  if (core == nullptr || !active()) return;
  std::lock_guard lock(mutex_);
  const std::vector<unfrag_event> events = TakeCoreEvents(core);
  if (!std::exchange(following_core_, true)) {
    // If there are events already, the user is keeping a history: leave its length alone.
    started_core_history_ = events.empty();
    if (started_core_history_) Check(unfrag_set_history_limit(core, kCoreEventsKept));
    return;
  }
  for (const unfrag_event& event : events) {
    const bool mapped = event.kind == UNFRAG_EVENT_GROW || event.kind == UNFRAG_EVENT_REMAP;
    if (!mapped && event.kind != UNFRAG_EVENT_VACATE) continue;
    // All streams share the segments, so they carry the default stream, as in snapshots.
    RecordLocked(MakeEntry(mapped ? TraceEntry::SEGMENT_MAP : TraceEntry::SEGMENT_UNMAP,
                           reinterpret_cast<void*>(event.address), event.bytes, nullptr,
                           pools_.IdOf(event.pool), stack));
  }
}

std::vector<TraceEntry> History::Entries() const {
  std::lock_guard lock(mutex_);
  return {entries_.begin(), entries_.end()};
}

}  // namespace unfrag::torch_adapter
