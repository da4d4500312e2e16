// The program's evictor, which frees its blocks in the middle of a request.

#include "absl/cleanup/cleanup.h"
#include "tests/model/runner.h"
#include "unfrag/sim.h"

namespace unfrag::model {
namespace {

enum EvictorVariant { kFrees, kAllocatesFirst, kOnlyClaimsTo, kEvictorVariants };

}  // namespace

// `value` picks the variant.
bool Runner::ToggleEvictor(const Operation& op) {
  evictor_helps_ = false;
  if (evictor_) {
    Succeeded(allocator_->RemoveEvictor(*std::exchange(evictor_, std::nullopt)));
    return true;
  }
  const uint64_t variant = op.value % kEvictorVariants;
  const absl::StatusOr<EvictorId> id = allocator_->AddEvictor(
      [this, variant](const Shortage& shortage) { return Evict(shortage, variant); });
  if (!Succeeded(id.status())) return true;
  evictor_ = *id;
  evictor_helps_ = variant != kOnlyClaimsTo;
  return true;
}

std::optional<uint64_t> Runner::Victim() const {
  for (uint64_t slot = kFirstPlainBlock; slot < kBlockSlots; ++slot) {
    const BlockModel* block = blocks_[slot];
    if (block != nullptr && block->kind == BlockModel::Kind::kPlain && !block->owner_destroyed &&
        !block->pool->asleep && block->exports == 0) {
      return slot;
    }
  }
  return std::nullopt;
}

bool Runner::Evict(const Shortage& shortage, uint64_t variant) {
  constexpr uint64_t kMostEmptyClaims = 1000;  // For one operation.
  UNFRAG_EXPECT(verdict_, evictor_ && !evicting_ && !capture_ && shortage.bytes > 0);
  if (!verdict_.ok()) return false;
  evicting_ = true;
  unfrag_sim_pause();
  const absl::Cleanup resume = [&] {
    unfrag_sim_resume();
    evicting_ = false;
  };
  if (plain_request_ > 0) {
    UNFRAG_EXPECT_EQ(verdict_, shortage.request_bytes, plain_request_);
    // A job that spills evicts once before it waits on the host, but never instead of growing.
    const bool spills = RanShort() && options_.overflow_bytes > 0 && options_.stream_waits &&
                        tally_.evictions == evictions_before_request_;
    const Reach reach = {.beside_reserve = RanShort()};
    const uint64_t capacity = Capacity(reach);
    const uint64_t room =
        spills ? capacity - std::min<uint64_t>(capacity, DriverCount("physical_bytes"))
               : BytesWithinReach(reach);
    UNFRAG_EXPECT(verdict_, Hindered() || MetFault() || WholeChunks(plain_request_) > room,
                  plain_request_, " bytes evicted while the device had room");
  }
  if (variant == kOnlyClaimsTo) return UNFRAG_EXPECT(verdict_, ++empty_claims_ < kMostEmptyClaims);
  if (variant == kAllocatesFirst) {
    const absl::StatusOr<void*> block =
        allocator_->Allocate(shortage.request_bytes, shortage.stream, {.no_overflow = true});
    if (block.ok()) Succeeded(allocator_->Free(*block));
    CheckCounters();  // What this request did is not the outer one's doing.
  }
  const std::optional<uint64_t> slot = Victim();
  if (!slot) return false;
  BlockModel& block = *blocks_[*slot];
  ReadLastTime(block);
  Release(*slot, block.owner, [&] { return allocator_->Free(block.extent.pointer()); });
  ++tally_.evictions;
  return evicted_ = true;
}

}  // namespace unfrag::model
