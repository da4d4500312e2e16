#include "lib/tool/report/address_map.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace unfrag::tool {
namespace {

// A lane has at most about twice this many pieces, however many blocks there are.
constexpr uint64_t kLaneResolution = 4096;

enum class Blocks { kLarge, kOverflowed, kSmall };
using LaneKey = std::pair<PoolId, Blocks>;

struct Stretch {
  uint64_t bytes = 0;
  const Snapshot::Region* region = nullptr;  // Null if only the other snapshot has it.
};

struct LanePlan {
  std::string pool_name;
  uint64_t chunk_bytes = 0;
  std::map<uint64_t, Stretch> stretches;  // By address.
};

uint64_t UsedBytes(const Snapshot::Region& region) {
  const auto last = std::find_if(region.ranges.rbegin(), region.ranges.rend(), [](const auto& r) {
    return r.state != Snapshot::State::kUnmapped;
  });
  if (last == region.ranges.rend()) return 0;
  return std::min(last->address + last->bytes - region.address, region.bytes);
}

void PlanLanes(const Snapshot& snapshot, bool drawn, std::map<LaneKey, LanePlan>& plans) {
  for (const Snapshot::Pool& pool : snapshot.pools) {
    for (const Snapshot::Region& region : pool.regions) {
      const uint64_t bytes = UsedBytes(region);
      if (bytes == 0) continue;
      const Blocks blocks = region.overflow       ? Blocks::kOverflowed
                            : region.small_blocks ? Blocks::kSmall
                                                  : Blocks::kLarge;
      LanePlan& plan = plans[{pool.id, blocks}];
      plan.pool_name = pool.name;
      plan.chunk_bytes = region.chunk_bytes;
      Stretch& stretch = plan.stretches[region.address];
      stretch.bytes = std::max(stretch.bytes, bytes);
      if (drawn) stretch.region = &region;
    }
  }
}

absl::flat_hash_map<uint64_t, uint64_t> ChunkHomes(const Snapshot& snapshot) {
  absl::flat_hash_map<uint64_t, uint64_t> homes;
  for (const Snapshot::Pool& pool : snapshot.pools) {
    for (const Snapshot::Region& region : pool.regions) {
      for (const Snapshot::Mapping& mapping : region.mappings) {
        if (!mapping.stale) homes[mapping.chunk] = mapping.address;
      }
    }
  }
  return homes;
}

void AddRange(const Snapshot::Range& range, uint64_t offset, Lane& lane) {
  const uint64_t live = range.state == Snapshot::State::kLive ? 1 : 0;
  const uint64_t too_small = lane.bytes / kLaneResolution;
  if (lane.pieces.empty() || lane.pieces.back().bytes > too_small || range.bytes > too_small) {
    lane.pieces.push_back(
        {offset, range.bytes, range.address, range.state, live * range.bytes, live, range.tag});
    return;
  }
  Lane::Piece& piece = lane.pieces.back();
  if (piece.state != range.state) piece.state.reset();
  piece.bytes += range.bytes;
  piece.live_bytes += live * range.bytes;
  piece.live_blocks += live;
  piece.tag.clear();
}

std::string LaneName(const LaneKey& key, const LanePlan& plan) {
  const char* blocks = key.second == Blocks::kOverflowed ? "Overflow in host memory"
                       : key.second == Blocks::kSmall    ? "Small blocks (up to 1 MiB)"
                                                         : "Large blocks";
  if (key.first == PoolId::kDefault) return blocks;
  return absl::StrCat(blocks, " of pool ", static_cast<uint64_t>(key.first), " ", plan.pool_name);
}

}  // namespace

std::vector<Lane> MapAddresses(const Snapshot& snapshot, const Snapshot* other) {
  std::map<LaneKey, LanePlan> plans;
  PlanLanes(snapshot, /*drawn=*/true, plans);
  absl::flat_hash_map<uint64_t, uint64_t> other_homes;
  if (other != nullptr) {
    PlanLanes(*other, /*drawn=*/false, plans);
    other_homes = ChunkHomes(*other);
  }

  std::vector<Lane> lanes;
  for (const auto& [key, plan] : plans) {
    Lane& lane = lanes.emplace_back(Lane{LaneName(key, plan), 0, plan.chunk_bytes});
    for (const auto& [address, stretch] : plan.stretches) lane.bytes += stretch.bytes;

    uint64_t end = 0;
    for (const auto& [address, stretch] : plan.stretches) {
      const uint64_t start = std::exchange(end, end + stretch.bytes);
      if (lane.region_offsets.empty() ||
          start - lane.region_offsets.back() > lane.bytes / kLaneResolution) {
        lane.region_offsets.push_back(start);
      }
      if (stretch.region == nullptr) continue;
      for (Snapshot::Range range : stretch.region->ranges) {
        const uint64_t offset = range.address - address;
        if (offset >= stretch.bytes) break;
        range.bytes = std::min(range.bytes, stretch.bytes - offset);
        AddRange(range, start + offset, lane);
      }
      for (const Snapshot::Mapping& mapping : stretch.region->mappings) {
        const auto home = other_homes.find(mapping.chunk);
        if (!mapping.stale && home != other_homes.end() && home->second != mapping.address) {
          lane.moved_chunk_offsets.push_back(start + mapping.address - address);
        }
      }
    }
  }
  return lanes;
}

}  // namespace unfrag::tool
