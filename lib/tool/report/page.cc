// Puts a story into page.html as JSON, which page.js draws.

#include "lib/tool/report/page.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "lib/tool/embedded.h"
#include "lib/tool/replay/wording.h"
#include "lib/tool/report/address_map.h"

namespace unfrag::tool {
namespace {

using PageData = nlohmann::json;

constexpr size_t kListedBlocks = 12;
constexpr size_t kListedStacks = 8;
constexpr size_t kListedLanes = 16;
constexpr uint64_t kLeastHandle = 1 << 16;  // Streams from here up are addresses, not counts.

// Sorts by `bytes`, largest first, and keeps `count`.
template <typename T>
void KeepLargest(std::vector<T>& items, size_t count) {
  std::stable_sort(items.begin(), items.end(),
                   [](const T& a, const T& b) { return a.bytes > b.bytes; });
  items.resize(std::min(items.size(), count));
}

PageData LanesData(const Snapshot& snapshot, const Snapshot* other = nullptr) {
  constexpr std::array kStates = {"live", "free", "pending", "unmapped", "asleep"};
  std::vector<Lane> lanes = MapAddresses(snapshot, other);
  KeepLargest(lanes, kListedLanes);
  PageData data = PageData::array();
  for (const Lane& lane : lanes) {
    PageData pieces = PageData::array();
    for (const Lane::Piece& piece : lane.pieces) {
      pieces.push_back({piece.offset, piece.bytes, absl::StrFormat("%#x", piece.address),
                        piece.state ? kStates[static_cast<size_t>(*piece.state)] : "mixed",
                        piece.live_bytes, piece.live_blocks, piece.tag});
    }
    data.push_back({{"name", lane.name},
                    {"bytes", lane.bytes},
                    {"chunkBytes", lane.chunk_bytes},
                    {"pieces", std::move(pieces)},
                    {"regions", lane.region_offsets},
                    {"moved", lane.moved_chunk_offsets}});
  }
  return data;
}

PageData UsageData(const Snapshot& snapshot) {
  const Usage& usage = snapshot.usage;
  const uint64_t held = std::min(usage.capacity_bytes, snapshot.stats.physical_bytes);
  const uint64_t room = std::min(usage.capacity_bytes - held, usage.unclaimed_bytes);
  const uint64_t rounding = RoundingBytes(snapshot);
  return {{"live", usage.live_bytes - rounding},   {"rounding", rounding},
          {"stranded", usage.stranded_bytes},      {"pending", usage.pending_bytes},
          {"pinned", usage.pinned_bytes},          {"idle", usage.idle_bytes},
          {"others", usage.others_bytes},          {"unclaimed", room},
          {"beyond", usage.unclaimed_bytes - room}};
}

PageData PeriodsData(const std::vector<Period>& periods) {
  PageData data = PageData::array();
  for (const Period& period : periods) {
    data.push_back({period.least_live_bytes, period.most_live_bytes, period.most_held_bytes,
                    period.most_torch_bytes, period.grown_bytes, period.remapped_bytes,
                    period.released_bytes, period.waits, period.overflowed_bytes,
                    period.most_with_host_bytes, period.trims});
  }
  return data;
}

std::vector<Trace::Block> LiveBlocks(const Trace& trace, size_t rows_done) {
  std::vector<bool> live(trace.blocks.size());
  for (size_t i = 0; i < rows_done; ++i) {
    const Trace::Row& row = trace.rows[i];
    if (row.op == Trace::Op::kAlloc) live[row.block] = true;
    if (row.op == Trace::Op::kFree) live[row.block] = false;
  }
  std::vector<Trace::Block> blocks;
  for (size_t i = 0; i < live.size(); ++i) {
    if (live[i]) blocks.push_back(trace.blocks[i]);
  }
  return blocks;
}

PageData StackData(const Trace& trace, uint32_t stack) {
  if (stack == 0) return nullptr;
  PageData data = {{"site", trace.CallSite(stack)}};
  for (const uint32_t frame : trace.stacks[stack]) data["frames"].push_back(trace.frames[frame]);
  return data;
}

PageData BlocksData(const Trace& trace, std::vector<Trace::Block> blocks) {
  KeepLargest(blocks, kListedBlocks);
  PageData data = PageData::array();
  for (const Trace::Block& block : blocks) {
    const uint64_t stream = trace.streams[block.stream];
    data.push_back({{"bytes", block.bytes},
                    {"stream", stream < kLeastHandle ? absl::StrFormat("%d", stream)
                                                     : absl::StrFormat("%#x", stream)},
                    {"line", block.line},
                    {"stack", StackData(trace, block.stack)}});
  }
  return data;
}

// Many middling blocks from one place often outweigh the largest.
PageData OriginsData(const Trace& trace, const std::vector<Trace::Block>& blocks) {
  struct Origin {
    uint64_t bytes = 0;
    uint64_t blocks = 0;
    Trace::Block largest;
  };
  // By call site, after one for the blocks that have none.
  std::vector<Origin> origins(1 + trace.frames.size());
  for (const Trace::Block& block : blocks) {
    Origin& origin = origins[block.stack == 0 ? 0 : 1 + trace.call_sites[block.stack]];
    origin.bytes += block.bytes;
    ++origin.blocks;
    if (block.bytes >= origin.largest.bytes) origin.largest = block;
  }
  KeepLargest(origins, trace.stacks.size() > 1 ? kListedStacks : 0);
  PageData data = PageData::array();
  for (const Origin& origin : origins) {
    if (origin.blocks == 0) break;
    data.push_back({{"bytes", origin.bytes},
                    {"blocks", origin.blocks},
                    {"stack", StackData(trace, origin.largest.stack)}});
  }
  return data;
}

PageData RemapData(const Trace& trace, const Story::Remap& remap) {
  const Snapshot& before = remap.before.snapshot;
  const Snapshot& after = remap.after.snapshot;
  return {{"event", remap.after.rows_done},
          {"requestBytes", trace.blocks[trace.rows[remap.before.rows_done].block].bytes},
          {"movedBytes", after.stats.remapped_bytes - before.stats.remapped_bytes},
          {"before", LanesData(before, &after)},
          {"after", LanesData(after, &before)}};
}

// Of the replay if it failed, and otherwise of the job. Null if neither did.
PageData FailureData(const Story& story) {
  const Outcome& outcome = story.outcome;
  const Trace& trace = outcome.recording.trace;
  if (outcome.completed() && !outcome.recording.refusals.fatal) return nullptr;
  PageData data = {{"title", "The job's failure"}, {"cures", PageData::array()}};
  const Trace::Row* row = outcome.completed() ? &trace.rows.back() : outcome.failed_row();
  if (!outcome.completed()) {
    data["title"] = DescribeFailure(outcome);
    data["message"] = outcome.result.failure->message;
  }
  if (row != nullptr && row->op == Trace::Op::kAlloc) {
    data["request"] = BlocksData(trace, {trace.blocks[row->block]}).front();
  }
  for (const Cure& cure : story.cures) {
    data["cures"].push_back({{"text", cure.text}, {"command", cure.command}});
  }
  return data;
}

PageData StoryData(const Story& story) {
  const Outcome& outcome = story.outcome;
  const Recording& recording = outcome.recording;
  const Trace& trace = recording.trace;
  const std::vector<Trace::Block> blocks = LiveBlocks(trace, story.main.rows_done);
  PageData data = {{"name", std::filesystem::path(recording.name).filename().string()},
                   {"description", recording.description},
                   {"warnings", recording.warnings},
                   {"setting", DescribeSetting(outcome)},
                   {"simulated", outcome.gpu.simulator() != nullptr},
                   {"hasHistory", !recording.state},
                   {"capacityBytes", outcome.result.capacity_bytes},
                   {"verdict", DescribeVerdict(outcome)},
                   {"refusals", DescribeRefusals(outcome)},
                   {"overflow", DescribeOverflow(outcome)},
                   {"failure", FailureData(story)},
                   {"events", outcome.result.rows_done},
                   {"eventsPerPeriod", story.rows_per_period},
                   {"periods", PeriodsData(story.periods)},
                   {"moment",
                    {{"event", story.main.rows_done},
                     {"failed", outcome.failed_row() != nullptr || recording.refusals.fatal},
                     {"usage", UsageData(story.main.snapshot)},
                     {"liveOnHost", story.main.snapshot.stats.overflow_live_bytes},
                     {"lanes", LanesData(story.main.snapshot)},
                     {"liveBlocks", blocks.size()},
                     {"blocks", BlocksData(trace, blocks)},
                     {"origins", OriginsData(trace, blocks)}}}};
  for (const Figure& figure : ListFigures(outcome)) {
    data["figures"].push_back(PageData::array({figure.name, figure.value}));
  }
  if (recording.torch) data["recordedHolder"] = RecordedHolder(recording);
  if (story.remap) data["remap"] = RemapData(trace, *story.remap);
  return data;
}

}  // namespace

std::string RenderPage(const Story& story) {
  // With no "<" left in it, no name from the file can end the script element or start another.
  const std::string data =
      absl::StrReplaceAll(StoryData(story).dump(-1, ' ', false, PageData::error_handler_t::replace),
                          {{"<", "\\u003c"}});
  return absl::StrReplaceAll(
      kPageHtml, {{"/*style*/", kPageCss}, {"/*data*/", data}, {"/*script*/", kPageJs}});
}

}  // namespace unfrag::tool
