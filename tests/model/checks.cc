// Holds the allocator's answers against the model and the driver.

#include <algorithm>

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

bool Runner::Granted(const absl::Status& status, uint64_t bytes, Code expected) {
  if (!absl::IsResourceExhausted(status) || expected != Code::kOk) {
    return Succeeded(status, expected);
  }
  const bool excused = disturbed_ || capture_ ||
                       (addresses_limited_ && absl::StrContains(status.message(), "address space"));
  UNFRAG_EXPECT(verdict_, excused || bytes > BytesWithinReach(), bytes, " bytes against ",
                BytesWithinReach(), ": ", status.message());
  return false;
}

uint64_t Runner::Capacity() {
  const uint64_t reachable = DriverCount("physical_bytes") + device_.FreeBytes();
  return std::min(options_.budget_bytes, reachable - std::min(reachable, options_.headroom_bytes));
}

uint64_t Runner::ImmovableBytes() {
  const absl::StatusOr<Snapshot> snapshot = allocator_->TakeSnapshot();
  return Succeeded(snapshot.status()) ? model_.ImmovableBytes(*snapshot) : 0;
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

// Some of the device is kept in reserve while overflow is on, but under a tenth.
uint64_t Runner::BytesWithinReach(bool beside_reserve) {
  const uint64_t held = options_.remap ? ImmovableBytes() : DriverCount("physical_bytes");
  const uint64_t reserve = beside_reserve && options_.overflow_bytes > 0 ? Capacity() / 10 : 0;
  const uint64_t rest = std::max(Capacity() - reserve, held) - held;
  return rest - rest % device_.granularity();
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
  if (disturbed_ || capture_ || addresses_limited_) return;
  UNFRAG_EXPECT(verdict_, WholeChunks(bytes) > BytesWithinReach(/*beside_reserve=*/true), bytes,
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
