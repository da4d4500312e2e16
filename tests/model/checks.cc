// Holds the allocator's answers against the model and the driver.

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "tests/model/runner.h"
#include "unfrag/sim.h"

namespace unfrag::model {
namespace {

uint64_t DriverCount(const char* name) { return unfrag_sim_counter(name); }

}  // namespace

bool Runner::Succeeded(const absl::Status& status, Code expected) {
  UNFRAG_EXPECT(verdict_, status.code() == expected || (disturbed_ && !status.ok()),
                status.ToString(), ", not ", absl::StatusCodeToString(expected));
  return status.ok() && verdict_.ok();
}

bool Runner::Granted(const absl::Status& status, uint64_t bytes, Code expected, Reach reach) {
  if (!absl::IsResourceExhausted(status) || expected != Code::kOk) {
    return Succeeded(status, expected);
  }
  const bool excused = disturbed_ || capture_ ||
                       (addresses_limited_ && absl::StrContains(status.message(), "address space"));
  UNFRAG_EXPECT(verdict_, excused || bytes > BytesWithinReach(reach), bytes, " bytes against ",
                BytesWithinReach(reach), ": ", status.message());
  return false;
}

uint64_t Runner::ReserveBytes() const {
  return std::min(uint64_t{128} << 20, device_.total_bytes() / 32);
}

uint64_t Runner::Capacity(Reach reach) {
  if (reach.on_host) return options_.overflow_bytes;
  const uint64_t reachable = DriverCount("physical_bytes") + device_.FreeBytes();
  const uint64_t left =
      std::max(options_.headroom_bytes, reach.beside_reserve ? ReserveBytes() : 0);
  return std::min(options_.budget_bytes, reachable - std::min(reachable, left));
}

uint64_t Runner::ImmovableBytes(Reach reach) {
  const absl::StatusOr<Snapshot> snapshot = allocator_->TakeSnapshot();
  return Succeeded(snapshot.status()) ? model_.ImmovableBytes(*snapshot, reach) : 0;
}

uint64_t Runner::ChunkSizeAt(const void* address) {
  const absl::StatusOr<Snapshot> snapshot = allocator_->TakeSnapshot();
  if (!Succeeded(snapshot.status())) return 0;
  for (const Snapshot::Pool& pool : snapshot->pools) {
    for (const Snapshot::Region& region : pool.regions) {
      if (region.address == reinterpret_cast<uint64_t>(address)) return region.chunk_bytes;
    }
  }
  return 0;
}

uint64_t Runner::BytesWithinReach(Reach reach) {
  const uint64_t all = DriverCount(reach.on_host ? "host_bytes" : "physical_bytes");
  uint64_t held = options_.remap ? ImmovableBytes(reach) : all;
  // What has gone back since the request may have been a graph's until then.
  const auto in_doubt = [](const PoolModel& pool) {
    return pool.MayBePinned() && !pool.MustBePinned() && !pool.Departing();
  };
  if (!reach.on_host && physical_bytes_ > all && absl::c_any_of(model_.pools, in_doubt))
    held += physical_bytes_ - all;
  const uint64_t rest = std::max(Capacity(reach), held) - held;
  return rest - rest % device_.granularity();
}

bool Runner::RanShort(uint64_t overflowed) const {
  return evicted_ || allocator_->GetStats().overflowed_bytes > overflowed;
}

// After a request, and before its block is in the model. Only a block that has no other room takes
// the reserve, and the host waits only where new chunks would.
void Runner::CheckLastResorts(uint64_t bytes, uint64_t alignment) {
  if (Hindered()) return;
  const Stats stats = allocator_->GetStats();
  const uint64_t chunk =
      options_.chunk_bytes == kAutomaticChunkBytes ? 2 << 20 : options_.chunk_bytes;
  const uint64_t needed =
      WholeChunks(bytes + (alignment > 512 ? alignment : 0), WholeChunks(chunk));
  // Until the job runs short, the reserve goes before what a graph may touch.
  const bool spares_graphs = !RanShort() && absl::c_any_of(model_.pools, [](const PoolModel& pool) {
    return pool.graphs_unsettled || (pool.stands_for_a_graph && !pool.released);
  });
  if (stats.physical_bytes > physical_bytes_ && device_.FreeBytes() < ReserveBytes() &&
      !spares_graphs) {
    ++tally_.reserve_uses;
    UNFRAG_EXPECT(verdict_, needed > BytesWithinReach({.beside_reserve = true}), bytes,
                  " bytes took the reserve while cached memory had room");
  }
  if (stats.host_waits > host_waits_) {
    UNFRAG_EXPECT(verdict_, physical_bytes_ + needed > Capacity({.beside_reserve = true}), bytes,
                  " bytes made the host wait while the device had room");
  }
}

void Runner::TakePages(Extent& extent, const PoolModel& pool) {
  extent.pages = device_.PagesUnder(extent.address, extent.bytes);
  UNFRAG_EXPECT(verdict_, !model_.Aliases(extent, pool));
  for (const Page& page : extent.pages) {
    UNFRAG_EXPECT(verdict_, !peer_enabled_ || device_.PeerCanWrite(page.address));
  }
}

void Runner::CheckPages(const Extent& extent) {
  for (const Page& page : extent.pages) {
    UNFRAG_EXPECT_EQ(verdict_, unfrag_sim_physical_address(page.address), page.physical);
  }
}

void Runner::CheckOverflow(const BlockModel& block) {
  const uint64_t bytes = block.extent.bytes;
  UNFRAG_EXPECT(verdict_, !block.pool->MustBePinned());
  UNFRAG_EXPECT(verdict_, block.kind == BlockModel::Kind::kPlain ||
                              block.kind == BlockModel::Kind::kStreamless);
  if (Hindered()) return;
  // A job that has always fitted uses the reserve first.
  const uint64_t room = BytesWithinReach({.beside_reserve = RanShort(bytes)});
  UNFRAG_EXPECT(verdict_, WholeChunks(bytes) > room, bytes,
                " bytes overflowed while the device had room");
}

void Runner::CheckCounters() {
  if (const char* report = unfrag_sim_report(0)) {
    const std::string text = report;
    verdict_.Fail(absl::StrCat("a breach of ", text.substr(0, text.find(':')), "\n", text));
  }
  const Stats stats = allocator_->GetStats();
  const Stats counted = model_.CountBlocks();
  UNFRAG_EXPECT_EQ(verdict_, stats.live_blocks, counted.live_blocks);
  UNFRAG_EXPECT_EQ(verdict_, stats.live_bytes, counted.live_bytes);
  UNFRAG_EXPECT_EQ(verdict_, stats.sleeping_bytes, counted.sleeping_bytes);
  UNFRAG_EXPECT_EQ(verdict_, stats.growable_bytes, counted.growable_bytes);
  UNFRAG_EXPECT_EQ(verdict_, stats.dedicated_bytes, counted.dedicated_bytes);
  UNFRAG_EXPECT_EQ(verdict_, stats.exported_bytes, counted.exported_bytes);
  UNFRAG_EXPECT_EQ(verdict_, stats.overflow_live_bytes, counted.overflow_live_bytes);
  UNFRAG_EXPECT_EQ(verdict_, stats.overflow_bytes, DriverCount("host_bytes"));
  UNFRAG_EXPECT(verdict_, stats.peak_overflow_bytes <= options_.overflow_bytes);
  UNFRAG_EXPECT(verdict_, stats.peak_live_bytes >= stats.live_bytes);
  // At most one for each arena that a request tries.
  const uint64_t reservations = DriverCount("reservations");
  UNFRAG_EXPECT(verdict_, disturbed_ || reservations <= reservations_ + 4);
  reservations_ = reservations;
  host_waits_ = stats.host_waits;
  if (stats.physical_bytes > std::exchange(physical_bytes_, stats.physical_bytes)) {
    UNFRAG_EXPECT(verdict_, stats.physical_bytes <= options_.budget_bytes);
    UNFRAG_EXPECT(verdict_, disturbed_ || device_.FreeBytes() >= options_.headroom_bytes);
  }
}

// Leaves the allocator as it is: catching up with the device here would hide stale records.
void Runner::CheckEverything() {
  const absl::Status audit = allocator_->Audit();
  if (!audit.ok()) verdict_.Fail(audit.ToString());
  for (const BlockModel& block : model_.blocks) CheckPages(block.extent);
  for (const PoolModel& pool : model_.pools) {
    for (const Extent& kept : pool.kept) CheckPages(kept);
  }
  ForgetFlushedWorkspaces();
  for (const Workspace& workspace : model_.workspaces) {
    if (workspace.graph->exists) CheckPages(workspace.extent);
  }
  const Stats stats = allocator_->GetStats();
  const DriverCounts& ours = stats.driver;
  const DriverCounts& others = foreign_.driver;
  UNFRAG_EXPECT_EQ(verdict_, stats.physical_bytes, DriverCount("physical_bytes"));
  UNFRAG_EXPECT_EQ(verdict_, stats.physical_bytes, stats.grown_bytes - stats.released_bytes);
  UNFRAG_EXPECT_EQ(verdict_, stats.address_bytes + foreign_.address_bytes,
                   DriverCount("reserved_bytes"));
  UNFRAG_EXPECT_EQ(verdict_, ours.create + others.create, DriverCount("create"));
  UNFRAG_EXPECT_EQ(verdict_, ours.map + others.map, DriverCount("map"));
  UNFRAG_EXPECT_EQ(verdict_, ours.unmap + others.unmap, DriverCount("unmap"));
  UNFRAG_EXPECT_EQ(verdict_, ours.release + others.release, DriverCount("release"));
  UNFRAG_EXPECT(verdict_, device_.ContextIsCurrent());
}

// The trial at the start, and imports.
void Runner::NoteForeignHandles() {
  const Stats stats = allocator_->GetStats();
  foreign_.address_bytes = DriverCount("reserved_bytes") - stats.address_bytes;
  foreign_.driver = {.create = DriverCount("create") - stats.driver.create,
                     .map = DriverCount("map") - stats.driver.map,
                     .unmap = DriverCount("unmap") - stats.driver.unmap,
                     .release = DriverCount("release") - stats.driver.release};
}

void Runner::CheckTrimmed(uint64_t keep) {
  if (disturbed_ || capture_) return;
  const uint64_t held = DriverCount("physical_bytes");
  UNFRAG_EXPECT(verdict_, held <= keep || held <= ImmovableBytes(), held);
}

void Runner::CheckSnapshot(const Snapshot& snapshot) {
  const Usage& usage = snapshot.usage;
  UNFRAG_EXPECT_EQ(verdict_, usage.capacity_bytes, Capacity());
  UNFRAG_EXPECT_EQ(verdict_, usage.unclaimed_bytes, device_.FreeBytes());
  UNFRAG_EXPECT(verdict_, usage.stranded_bytes <= DriverCount("physical_bytes"));
  UNFRAG_EXPECT_EQ(verdict_,
                   usage.live_bytes + usage.pending_bytes + usage.pinned_bytes +
                       usage.stranded_bytes + usage.idle_bytes,
                   DriverCount("physical_bytes"));
  uint64_t requested = 0;
  uint64_t mappings = 0;
  for (const Snapshot::Pool& shown : snapshot.pools) {
    if (const PoolModel* pool = model_.FindPool(shown.id)) {
      UNFRAG_EXPECT(verdict_, shown.pinned ? pool->MayBePinned() : !pool->MustBePinned());
      UNFRAG_EXPECT(verdict_, shown.asleep == pool->asleep);
    }
    for (const Snapshot::Region& region : shown.regions) {
      for (const Snapshot::Range& range : region.ranges) requested += range.requested_bytes;
      mappings += region.mappings.size();
    }
  }
  const Stats counted = model_.CountBlocks();
  UNFRAG_EXPECT_EQ(verdict_, requested, counted.live_bytes + counted.sleeping_bytes);
  UNFRAG_EXPECT(verdict_, mappings <= DriverCount("mappings"));
}

bool Runner::Inspect(const Operation& op) {
  absl::StatusOr<Snapshot> snapshot;
  const bool taken = Succeeded(Call([&] {
    if (op.value % 4 == 0) allocator_->ResetPeaks();
    if (op.value % 4 == 1) allocator_->MarkStep();
    if (op.value % 4 == 2) allocator_->SetHistoryLimit(op.value / 4);
    return (snapshot = allocator_->TakeSnapshot()).status();
  }));
  if (taken) CheckSnapshot(*snapshot);
  Succeeded(Call([&] { return allocator_->Summary().status(); }));

  const std::vector<Event> history = allocator_->History();
  for (size_t i = 1; i < history.size(); ++i) {
    UNFRAG_EXPECT_EQ(verdict_, history[i].sequence, history[i - 1].sequence + 1);
  }
  uint64_t listed = 0;
  for (const Block& block : allocator_->LargestBlocks(model_.blocks.size())) listed += block.bytes;
  UNFRAG_EXPECT_EQ(verdict_, listed, model_.CountBlocks().live_bytes);
  return true;
}

}  // namespace unfrag::model
