#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "lib/core/base/status.h"
#include "lib/tool/trace/snapshots.h"
#include "lib/tool/trace/text.h"

namespace unfrag::tool {
namespace {

constexpr uint64_t kSnapshotVersion = 1;
// In the order of Snapshot::State.
constexpr std::array<absl::string_view, 5> kStateNames = {"live", "free", "pending", "unmapped",
                                                          "asleep"};

class UnfragSnapshotReader {
 public:
  explicit UnfragSnapshotReader(const Document& document) : document_(document) {}

  absl::StatusOr<Recording> Read() {
    const Value root = document_.root;
    UNFRAG_ASSIGN(const uint64_t version, document_.NumberAt(root, "version"));
    if (version != kSnapshotVersion) {
      return absl::InvalidArgumentError(
          absl::StrFormat("this snapshot has version %d, but this tool reads version %d; open it "
                          "with a newer unfrag",
                          version, kSnapshotVersion));
    }
    Snapshot state;
    UNFRAG_TRY(
        Numbers(document_.Find(root, "stats"), {{"live_bytes", &state.stats.live_bytes},
                                                {"physical_bytes", &state.stats.physical_bytes}}));
    // The first release wrote neither.
    const Value stats = document_.Find(root, "stats");
    UNFRAG_ASSIGN(state.stats.overflow_bytes, document_.NumberAt(stats, "overflow_bytes", 0));
    UNFRAG_ASSIGN(state.stats.overflow_live_bytes,
                  document_.NumberAt(stats, "overflow_live_bytes", 0));
    Usage& usage = state.usage;
    UNFRAG_TRY(Numbers(document_.Find(root, "usage"),
                       {{"device_bytes", &usage.device_bytes},
                        {"live_bytes", &usage.live_bytes},
                        {"pending_bytes", &usage.pending_bytes},
                        {"pinned_bytes", &usage.pinned_bytes},
                        {"stranded_bytes", &usage.stranded_bytes},
                        {"idle_bytes", &usage.idle_bytes},
                        {"others_bytes", &usage.others_bytes},
                        {"unclaimed_bytes", &usage.unclaimed_bytes},
                        {"largest_allocation_bytes", &usage.largest_allocation_bytes}}));
    UNFRAG_TRY(Items(root, "pools", state.pools));
    return Recording{
        .format = Recording::Format::kUnfragSnapshot,
        .trace = std::move(builder_).Finish(),
        .state = std::move(state),
        .warnings = {"this snapshot has no history, so only its live blocks count; to record one, "
                     "run the program with UNFRAG_TRACE=trace.csv"}};
  }

 private:
  using Value = Document::Value;

  absl::Status Numbers(Value object,
                       std::initializer_list<std::pair<const char*, uint64_t*>> keys) {
    for (const auto& [key, number] : keys) {
      UNFRAG_ASSIGN(*number, document_.NumberAt(object, key));
    }
    return absl::OkStatus();
  }

  bool Flag(Value object, const char* key) const {
    return document_.Number(document_.Find(object, key)).value_or(0) != 0;
  }

  std::string Name(Value object, const char* key) const {
    return Printable(document_.Text(document_.Find(object, key)), 200);
  }

  template <typename T>
  absl::Status Items(Value object, const char* key, std::vector<T>& items) {
    UNFRAG_ASSIGN(const auto list, document_.ListAt(object, key));
    for (size_t i = 0; i < list.size(); ++i) {
      UNFRAG_TRY(InItem(key, i, Fill(list[i], items.emplace_back())));
    }
    return absl::OkStatus();
  }

  absl::Status Fill(Value object, Snapshot::Pool& pool) {
    UNFRAG_ASSIGN(const uint64_t id, document_.NumberAt(object, "id"));
    pool = {PoolId{id}, Name(object, "name"), Flag(object, "pinned"), Flag(object, "asleep")};
    return Items(object, "regions", pool.regions);
  }

  absl::Status Fill(Value object, Snapshot::Region& region) {
    region.small_blocks = Flag(object, "small_blocks");
    region.overflow = Flag(object, "overflow");
    UNFRAG_TRY(Numbers(object, {{"address", &region.address},
                                {"bytes", &region.bytes},
                                {"chunk_bytes", &region.chunk_bytes}}));
    UNFRAG_TRY(Items(object, "ranges", region.ranges));
    return Items(object, "mappings", region.mappings);
  }

  absl::Status Fill(Value object, Snapshot::Mapping& mapping) {
    mapping.stale = Flag(object, "stale");
    return Numbers(object, {{"address", &mapping.address}, {"chunk", &mapping.chunk}});
  }

  absl::Status Fill(Value object, Snapshot::Range& range) {
    UNFRAG_TRY(Numbers(object, {{"address", &range.address}, {"bytes", &range.bytes}}));
    const absl::string_view state = document_.Text(document_.Find(object, "state"));
    const size_t index =
        std::find(kStateNames.begin(), kStateNames.end(), state) - kStateNames.begin();
    if (index == kStateNames.size()) {
      return absl::InvalidArgumentError(absl::StrCat("unknown state ", Quoted(state)));
    }
    range.state = static_cast<Snapshot::State>(index);
    range.tag = Name(object, "tag");
    if (range.state != Snapshot::State::kLive) return absl::OkStatus();

    UNFRAG_ASSIGN(range.requested_bytes, document_.NumberAt(object, "requested_bytes"));
    UNFRAG_ASSIGN(const uint64_t stream, document_.NumberAt(object, "stream", 0));
    Trace::Block block = {.bytes = range.requested_bytes};
    UNFRAG_ASSIGN(block.stream, builder_.Stream(stream));
    if (!range.tag.empty()) block.stack = builder_.Stack({builder_.Frame(range.tag)});
    builder_.Alloc(block);
    return absl::OkStatus();
  }

  const Document& document_;
  TraceBuilder builder_;
};

}  // namespace

absl::StatusOr<Recording> ReadUnfragSnapshot(const Document& document) {
  return UnfragSnapshotReader(document).Read();
}

}  // namespace unfrag::tool
