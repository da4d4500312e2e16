// A PyTorch snapshot has `segments`, the state when it was taken, and `device_traces`, the latest
// events before that. Most recordings begin mid-run, so the state at their start is worked out from
// both.

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/core/base/status.h"
#include "lib/tool/trace/input_limits.h"
#include "lib/tool/trace/snapshots.h"
#include "lib/tool/trace/text.h"
#include "lib/tool/trace/torch_stacks.h"

namespace unfrag::tool {
namespace {

// PyTorch asks the driver for up to 20 MiB more than a request, and the driver needs a little too.
constexpr uint64_t kMostRoundingBytes = uint64_t{32} << 20;

// The adapter gives segments in host memory the pool (0, this).
constexpr uint64_t kOverflowPool = 0x686f7374;

enum class Action { kAlloc, kFree, kFreeCompleted, kOutOfMemory, kReserve, kRelease, kOther };

// New actions appear with each release, and are passed over.
Action ToAction(absl::string_view name) {
  if (name == "alloc") return Action::kAlloc;
  if (name == "free_requested" || name == "free") return Action::kFree;
  if (name == "free_completed") return Action::kFreeCompleted;
  if (name == "oom") return Action::kOutOfMemory;
  if (name == "segment_alloc" || name == "segment_map") return Action::kReserve;
  if (name == "segment_free" || name == "segment_unmap") return Action::kRelease;
  return Action::kOther;
}

struct TorchEvent {
  Action action = Action::kOther;
  uint64_t address = 0;  // Out of memory: the device's free bytes.
  Trace::Block block;
  bool in_empty_cache = false;
};

class TorchSnapshotReader {
 public:
  explicit TorchSnapshotReader(const Document& document) : document_(document) {}

  absl::StatusOr<Recording> Read(const ReadOptions& options) {
    const Value root = document_.root;
    const Value segments = root.is_list() ? root : document_.Find(root, "segments");
    const Value histories = document_.Find(root, "device_traces");
    if (segments.is_null() && histories.is_null()) {
      return absl::InvalidArgumentError(
          "not a memory snapshot: it has neither \"segments\" nor \"device_traces\"");
    }
    if (!segments.is_null()) {
      UNFRAG_ASSIGN(segments_, document_.Visit(segments, "segments"));
    }
    if (!histories.is_null()) {
      UNFRAG_ASSIGN(histories_, document_.Visit(histories, "device_traces"));
    }
    UNFRAG_TRY(ChooseDevice(options));
    for (size_t i = 0; i < segments_.size(); ++i) {
      UNFRAG_TRY(InItem("segments", i, ReadSegment(segments_[i])));
    }
    if (has_history_) UNFRAG_TRY(ReadEvents());
    BuildTrace();

    if (!has_history_) {
      recording_.state = std::move(state_);
      recording_.warnings.emplace_back(
          "this snapshot has no history, so only its live blocks count; to record one, call "
          "torch.cuda.memory._record_memory_history() at the start of the program");
    }
    if (overflowed_) {
      recording_.warnings.emplace_back(
          "the job overflowed into host memory, and what it held counts the device alone; to "
          "replay it as it ran, give its --capacity and --options overflow=SIZE");
    }
    // The adapter gives this setting a value that PyTorch refuses.
    const Value settings = document_.Find(root, "allocator_settings");
    recording_.made_under_unfrag = document_.NumberAt(settings, "max_split_size").value_or(1) == 0;
    recording_.trace = std::move(builder_).Finish();
    recording_.refusals = JudgeRefusals(std::move(refusals_), recording_.trace);
    recording_.torch = std::move(figures_);
    return std::move(recording_);
  }

 private:
  using Value = Document::Value;

  Action ActionOf(Value event) const {
    return ToAction(document_.Text(document_.Find(event, "action")));
  }

  // The busiest device has the most allocations, frees and failures, or else holds the most.
  absl::Status ChooseDevice(const ReadOptions& options) {
    using Load = std::pair<uint64_t, uint64_t>;
    std::map<uint64_t, Load> loads;
    for (size_t device = 0; device < histories_.size(); ++device) {
      UNFRAG_ASSIGN(const auto events, document_.Visit(histories_[device], "device_traces"));
      if (events.size() > kMaxRows) {
        return absl::InvalidArgumentError(absl::StrCat("over the limit of ", kMaxRows, " events"));
      }
      const auto count = std::count_if(events.begin(), events.end(), [&](Value event) {
        return ActionOf(event) <= Action::kOutOfMemory;
      });
      if (count > 0) loads[device].first = count;
    }
    for (const Value segment : segments_) {
      // ReadSegment reports what is wrong with these.
      loads[document_.NumberAt(segment, "device", 0).value_or(0)].second +=
          document_.NumberAt(segment, "total_size").value_or(0);
    }
    if (loads.empty()) loads[0] = {};

    const auto lighter = [](const auto& a, const auto& b) { return a.second < b.second; };
    const auto chosen = options.device ? loads.find(*options.device)
                                       : std::max_element(loads.begin(), loads.end(), lighter);
    const std::string devices = Printable(absl::StrJoin(loads, ", ",
                                                        [](std::string* text, const auto& load) {
                                                          absl::StrAppend(text, load.first);
                                                        }),
                                          100);
    if (chosen == loads.end()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "nothing was recorded on device %d; choose from %s", *options.device, devices));
    }
    if (loads.size() > 1 && !options.device) {
      recording_.warnings.push_back(absl::StrFormat(
          "of devices %s, using the busiest, device %d; choose another with --snapshot-device",
          devices, chosen->first));
    }
    device_ = chosen->first;
    figures_.device = static_cast<int>(device_);
    has_history_ = chosen->second.first > 0;
    return absl::OkStatus();
  }

  absl::Status ReadSegment(Value segment) {
    UNFRAG_ASSIGN(const uint64_t device, document_.NumberAt(segment, "device", 0));
    if (device != device_) return absl::OkStatus();
    Snapshot::Region& region = state_.pools.front().regions.emplace_back();
    UNFRAG_ASSIGN(region.address, document_.NumberAt(segment, "address"));
    UNFRAG_ASSIGN(region.bytes, document_.NumberAt(segment, "total_size"));
    region.small_blocks = document_.Text(document_.Find(segment, "segment_type")) == "small";
    UNFRAG_ASSIGN(const uint64_t handle, document_.NumberAt(segment, "stream", 0));
    UNFRAG_ASSIGN(const uint32_t stream, builder_.Stream(handle));
    UNFRAG_ASSIGN(const auto blocks, document_.ListAt(segment, "blocks"));
    for (size_t i = 0; i < blocks.size(); ++i) {
      UNFRAG_TRY(InItem("blocks", i, ReadBlock(blocks[i], stream, region)));
    }

    const auto pool = document_.List(document_.Find(segment, "segment_pool_id"));
    region.overflow = pool.size() == 2 && document_.Number(pool[1]) == kOverflowPool;
    if (region.overflow) {
      state_.stats.overflow_bytes += region.bytes;
      for (const Snapshot::Range& range : region.ranges) {
        state_.stats.overflow_live_bytes += range.requested_bytes;
      }
      return absl::OkStatus();
    }

    Usage& usage = state_.usage;
    const bool in_use =
        std::any_of(region.ranges.begin(), region.ranges.end(),
                    [](const auto& range) { return range.state != Snapshot::State::kFree; });
    for (const Snapshot::Range& range : region.ranges) {
      (range.state == Snapshot::State::kLive      ? usage.live_bytes
       : range.state == Snapshot::State::kPending ? usage.pending_bytes
       : in_use                                   ? usage.stranded_bytes
                                                  : usage.idle_bytes) += range.bytes;
    }
    state_.stats.physical_bytes += region.bytes;
    return absl::OkStatus();
  }

  absl::Status ReadBlock(Value block, uint32_t stream, Snapshot::Region& region) {
    // Before PyTorch 2.1 a block had no address, and kept its size and stack in a history.
    const uint64_t next = region.ranges.empty()
                              ? region.address
                              : region.ranges.back().address + region.ranges.back().bytes;
    const auto history = document_.List(document_.Find(block, "history"));
    const Value origin = history.empty() ? block : history.front();

    Snapshot::Range& range = region.ranges.emplace_back();
    UNFRAG_ASSIGN(range.address, document_.NumberAt(block, "address", next));
    UNFRAG_ASSIGN(range.bytes, document_.NumberAt(block, "size"));
    const absl::string_view state = document_.Text(document_.Find(block, "state"));
    if (state.empty()) return absl::InvalidArgumentError("\"state\" is missing");
    range.state = state == "active_allocated"         ? Snapshot::State::kLive
                  : absl::StartsWith(state, "active") ? Snapshot::State::kPending
                                                      : Snapshot::State::kFree;
    if (range.state != Snapshot::State::kLive) return absl::OkStatus();

    UNFRAG_ASSIGN(const uint64_t real, document_.NumberAt(origin, "real_size", range.bytes));
    UNFRAG_ASSIGN(range.requested_bytes, document_.NumberAt(block, "requested_size", real));
    const uint32_t stack = stacks_.StackOf(origin);
    if (stack != 0 && !has_history_) range.tag = builder_.trace().CallSite(stack);
    state_.stats.live_bytes += range.requested_bytes;
    live_at_end_.push_back({Action::kAlloc, range.address, {range.requested_bytes, stream, stack}});
    return absl::OkStatus();
  }

  absl::Status ReadEvents() {
    const auto events = document_.List(histories_[device_]);
    const std::string list = absl::StrCat("device_traces[", device_, "]");
    for (size_t i = 0; i < events.size(); ++i) UNFRAG_TRY(InItem(list, i, ReadEvent(events[i])));
    return absl::OkStatus();
  }

  absl::Status ReadEvent(Value entry) {
    if (!entry.is_dictionary()) return absl::InvalidArgumentError("not an event");
    TorchEvent event = {ActionOf(entry)};
    if (event.action == Action::kOther) return absl::OkStatus();
    const bool failed = event.action == Action::kOutOfMemory;
    UNFRAG_ASSIGN(event.address, failed ? document_.NumberAt(entry, "device_free", 0)
                                        : document_.NumberAt(entry, "addr"));
    UNFRAG_ASSIGN(event.block.bytes, document_.NumberAt(entry, "size"));
    UNFRAG_ASSIGN(const uint64_t stream, document_.NumberAt(entry, "stream", 0));
    UNFRAG_ASSIGN(event.block.stream, builder_.Stream(stream));
    if (failed || event.action == Action::kAlloc) event.block.stack = stacks_.StackOf(entry);
    if (event.action == Action::kRelease) event.in_empty_cache = stacks_.InEmptyCache(entry);
    if (event.action == Action::kAlloc) {
      overflowed_ |= absl::EndsWith(document_.Text(document_.Find(entry, "user_metadata")),
                                    "overflowed into host memory");
    }
    events_.push_back(event);
    return absl::OkStatus();
  }

  void BuildTrace() {
    // A block is older than the history if the history never allocates at its address before
    // freeing it, or never names that address at all.
    absl::flat_hash_set<uint64_t> named;
    std::vector<const TorchEvent*> freed_first;
    for (const TorchEvent& event : events_) {
      if (event.action > Action::kFreeCompleted || !named.insert(event.address).second) continue;
      if (event.action == Action::kFree) freed_first.push_back(&event);
    }
    for (const TorchEvent& block : live_at_end_) {
      if (!named.contains(block.address)) Allocate(block);
    }
    for (const TorchEvent* event : freed_first) Allocate(*event);

    const uint64_t held_at_start = HeldAtStart();
    uint64_t least_live = builder_.live_bytes();
    NoteHeld(held_at_start, 0);
    for (const TorchEvent& event : events_) {
      Apply(event);
      least_live = std::min(least_live, builder_.live_bytes());
    }
    if (has_history_ && IsShort(held_at_start, least_live)) {
      recording_.short_history = true;
      recording_.warnings.emplace_back(
          "the history is too short to hold the job's peak, so it cannot show what unfrag would "
          "save; call torch.cuda.memory._record_memory_history() at the start of the program, "
          "with a max_entries that covers a whole step");
    }
    // These came after the history was switched off.
    for (const TorchEvent& block : live_at_end_) {
      if (!live_.contains(block.address)) Allocate(block);
    }
    if (state_.stats.physical_bytes > held_) {
      NoteHeld(state_.stats.physical_bytes, builder_.trace().rows.size());
    }
    if (lost_frees_ > 0) {
      recording_.warnings.push_back(
          absl::StrFormat("the history lacks the frees of %d blocks; each is taken as freed when "
                          "its address returns",
                          lost_frees_));
    }
  }

  // A history that holds the peak comes to use most of the memory that was cached before it began.
  bool IsShort(uint64_t held_at_start, uint64_t least_live) {
    if (held_at_start == 0) return false;
    if (std::ranges::count(events_, Action::kAlloc, &TorchEvent::action) == 0) return true;
    std::ranges::sort(touched_);
    uint64_t unused = held_at_start;
    uint64_t covered_to = 0;
    for (const auto& [begin, end] : touched_) {
      if (end > covered_to) unused -= std::min(unused, end - std::max(begin, covered_to));
      covered_to = std::max(covered_to, end);
    }
    return unused > (held_at_start - std::min(held_at_start, least_live)) / 4;
  }

  uint64_t HeldAtStart() const {
    uint64_t held = state_.stats.physical_bytes;
    std::for_each(events_.rbegin(), events_.rend(), [&](const TorchEvent& event) {
      if (event.action == Action::kReserve) held -= std::min(held, event.block.bytes);
      if (event.action == Action::kRelease) held += event.block.bytes;
    });
    return held;
  }

  void NoteHeld(uint64_t bytes, size_t row) {
    held_ = bytes;
    figures_.peak_held_bytes = std::max(figures_.peak_held_bytes, bytes);
    figures_.held.push_back({row, bytes});
  }

  void Apply(const TorchEvent& event) {
    const size_t row = builder_.trace().rows.size();
    switch (event.action) {
      case Action::kAlloc:
        return Allocate(event);
      case Action::kFree:
      case Action::kFreeCompleted:  // Usually a repeat, and then nothing is live there.
        Free(event.address);
        return;
      case Action::kOutOfMemory:
        return NoteRefusal(event, row);
      case Action::kReserve:
        return NoteHeld(held_ + event.block.bytes, row);
      case Action::kRelease:
        if (event.in_empty_cache) NoteTrim();
        return NoteHeld(held_ - std::min(held_, event.block.bytes), row);
      case Action::kOther:
        return;
    }
  }

  // One call releases many segments.
  void NoteTrim() {
    const std::vector<Trace::Row>& rows = builder_.trace().rows;
    if (rows.empty() || rows.back().op != Trace::Op::kTrim) builder_.Trim(0);
  }

  void NoteRefusal(const TorchEvent& event, size_t row) {
    const uint64_t device_free = event.address;
    const bool by_limit = device_free > absl::uint128(event.block.bytes) + kMostRoundingBytes;
    const uint64_t capacity =
        by_limit ? figures_.peak_held_bytes : Saturated(absl::uint128(held_) + device_free);
    refusals_.push_back({row, event.block, builder_.live_bytes(), capacity, by_limit});
    figures_.out_of_memory = {refusals_.back(), held_, device_free};
  }

  void Allocate(const TorchEvent& event) {
    touched_.emplace_back(event.address,
                          Saturated(absl::uint128(event.address) + event.block.bytes));
    if (Free(event.address)) ++lost_frees_;
    live_[event.address] = builder_.Alloc(event.block);
  }

  bool Free(uint64_t address) {
    const auto block = live_.extract(address);
    if (block) builder_.Free(block.mapped());
    return !block.empty();
  }

  const Document& document_;
  absl::Span<const Value> segments_;
  absl::Span<const Value> histories_;
  uint64_t device_ = 0;
  bool has_history_ = false;
  bool overflowed_ = false;

  Snapshot state_ = {.pools = {{}}};
  std::vector<TorchEvent> live_at_end_;
  std::vector<TorchEvent> events_;

  Recording recording_ = {.format = Recording::Format::kTorchSnapshot};
  TraceBuilder builder_;
  TorchStacks stacks_{document_, builder_};
  TorchFigures figures_;
  std::vector<Refusal> refusals_;
  absl::flat_hash_map<uint64_t, uint32_t> live_;        // Blocks by address.
  std::vector<std::pair<uint64_t, uint64_t>> touched_;  // The addresses of every block.
  uint64_t held_ = 0;
  uint64_t lost_frees_ = 0;
};

}  // namespace

absl::StatusOr<Recording> ReadTorchSnapshot(const Document& document, const ReadOptions& options) {
  return TorchSnapshotReader(document).Read(options);
}

}  // namespace unfrag::tool
