#ifndef UNFRAG_LIB_CORE_ALLOCATOR_MISS_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_MISS_H_

#include "absl/status/statusor.h"
#include "lib/core/allocator/backing.h"
#include "lib/core/allocator/remapper.h"
#include "lib/core/allocator/stream_waiter.h"
#include "lib/core/base/status.h"
#include "lib/core/policy/miss_policy.h"

namespace unfrag::internal {

// Carries out the actions that a policy chooses for one request.
class Miss {
 public:
  Miss(const Parts& parts, Backing& backing, ChunkStore& chunks, Request request, MissView view);
  ~Miss() { ResumeHits(); }
  Miss(const Miss&) = delete;
  Miss& operator=(const Miss&) = delete;

  // Says whether the request was served.
  template <typename Chooser>
  absl::StatusOr<bool> Run(Chooser policy) {
    const auto count = [this](bool with_occupied) { return CountMemory(with_occupied); };
    while (!served_) {
      const Action action = policy.Next(Refresh(), count);
      if (std::holds_alternative<action::GiveUp>(action)) break;
      UNFRAG_ASSIGN(view_.progressed,
                    std::visit([this](auto chosen) { return this->Do(chosen); }, action));
    }
    return served_;
  }

  Taken block() const { return block_; }
  const Remapper& remapper() const { return remapper_; }
  // Whether its stream waited, or the host where streams may not.
  bool waited() const { return view_.streams_may_wait ? waiter_.waited() : view_.waited_on_host; }
  bool waited_when_full() { return waiter_.waited() && (view_.on_host || Refresh().full()); }

 private:
  // Each says whether it changed or found anything.
  absl::StatusOr<bool> Do(action::Poll);
  absl::StatusOr<bool> Do(action::Reuse);
  absl::StatusOr<bool> Do(action::ReuseJoined);
  absl::StatusOr<bool> Do(action::MeasureCapacity);
  absl::StatusOr<bool> Do(action::ChooseChunkSize);
  absl::StatusOr<bool> Do(action::ReleaseOldSizes);
  absl::StatusOr<bool> Do(action::SetContended contended);
  absl::StatusOr<bool> Do(action::Decide);
  absl::StatusOr<bool> Do(action::Map map);
  absl::StatusOr<bool> Do(action::WaitForRange);
  absl::StatusOr<bool> Do(action::WaitForOldest);
  absl::StatusOr<bool> Do(action::Release release);
  absl::StatusOr<bool> Do(action::WaitOnHost);
  absl::StatusOr<bool> Do(action::DropCache);
  absl::StatusOr<bool> Do(action::NextArena);
  absl::StatusOr<bool> Do(action::StopHits);
  absl::StatusOr<bool> Do(action::Overflow);
  absl::StatusOr<bool> Do(action::UseReserve);
  absl::StatusOr<bool> Do(action::FindPlace find);
  absl::StatusOr<bool> Do(action::TakePlace);
  absl::StatusOr<bool> Do(action::WaitForPlace);
  static absl::StatusOr<bool> Do(action::GiveUp) { return false; }

  const MissView& Refresh();
  MissView::Memory CountMemory(bool with_occupied) const;
  bool ChoosesArena() const {
    return request_.anywhere() && request_.pool.purpose == PoolRules::Purpose::kGeneral;
  }
  void ResumeHits();
  void StartOnDevice();
  void LookAtArena();
  bool TakeFreeRange();
  bool Serve(bool served, Taken block);

  const Parts& parts_;
  Backing& backing_;
  ChunkStore& chunks_;
  Request request_;
  MissView view_;
  // Until the first poll, as careful as during a capture.
  StreamProgress progress_ = {Progress(), Progress(), 0, /*capturing=*/true};
  Remapper remapper_;
  StreamWaiter waiter_;
  ArenaRef first_arena_;
  std::vector<ArenaRef> untried_arenas_;
  Address place_;
  BackingRanges place_memory_;
  Taken block_;
  bool served_ = false;
  bool hits_stopped_ = false;
  std::optional<Bytes> freed_at_start_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_MISS_H_
