#ifndef UNFRAG_LIB_CORE_ALLOCATOR_MISS_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_MISS_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/core/allocator/remapper.h"
#include "lib/core/allocator/settler.h"
#include "lib/core/allocator/stream_waiter.h"
#include "lib/core/policy/miss_steps.h"

namespace unfrag::internal {

// Carries out the steps that the ladder takes for one request.
class Miss final : public MissSteps {
 public:
  Miss(Parts& parts, ChunkStore& chunks, Settler& settler, Captures& captures,
       FootprintPolicy& policy, const Request& request);
  // Releases the chunks that it created in vain.
  ~Miss() override;
  Miss(const Miss&) = delete;
  Miss& operator=(const Miss&) = delete;

  bool Poll() override;
  bool ReuseFree() override;
  bool Map(Bytes remap_above, Bytes limit) override;
  bool WaitForRange() override;
  bool Enter(Room room) override;
  bool NextArena() override;
  bool WaitForOldest() override;
  bool Trade(Bytes keep, Trading trading) override;
  bool WaitOnHost() override;
  bool AskDriver() override;
  void SetContended(std::optional<Bytes> bytes_per_poll) override;
  MissFigures Figures() override;
  Marks Decide() override;
  bool Hopeless() override;

  // The first driver call that failed. No step does anything after it.
  const absl::Status& status() const { return status_; }
  Taken block() const { return block_; }
  const Remapper& remapper() const { return remapper_; }
  bool tight() const { return capacity_ && capacity_->Tight(chunks_.physical()); }
  // What must be freed on the device for the request to fit outside the reserve.
  Bytes Shortfall();

 private:
  template <typename Step>
  bool Try(Step step);
  bool TakeFreeRange(ArenaRef arena);
  absl::StatusOr<bool> ReuseJoined();
  absl::StatusOr<bool> MeasureCapacity();
  Bytes Limit() const;
  Bytes held() const { return chunks_.held(request_.arena.kind.location); }
  Bytes FreeChunkBytes(Location location) const;
  Bytes Obtainable() const;
  bool chooses_arena() const {
    return request_.anywhere() && request_.pool.purpose == PoolRules::Purpose::kGeneral;
  }

  Parts& parts_;
  ChunkStore& chunks_;
  Settler& settler_;
  Captures& captures_;
  FootprintPolicy& policy_;
  Request request_;  // With the arena that is being tried.
  const ArenaRef first_arena_;
  const uint64_t first_new_chunk_;
  // Until the first poll, as careful as during a capture.
  StreamProgress progress_ = {.capturing = true};
  Remapper remapper_;
  StreamWaiter waiter_;
  Room room_ = Room::kOutsideReserve;
  std::vector<ArenaRef> untried_arenas_;
  std::optional<Capacity> capacity_;
  std::optional<Bytes> freed_at_host_wait_;
  Taken block_;
  absl::Status status_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_MISS_H_
