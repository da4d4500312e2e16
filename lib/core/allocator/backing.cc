// The backing: progress and maintenance.

#include "lib/core/allocator/backing.h"

#include <algorithm>
#include <functional>

#include "absl/algorithm/container.h"
#include "lib/core/base/status.h"

namespace unfrag::internal {

Backing::Backing(Parts& parts)
    : parts_(parts),
      chunks_(parts.driver, parts.granularity, parts.counters),
      reclaimer_(parts, chunks_),
      captures_(parts),
      settler_(parts, chunks_, captures_),
      policy_(parts.options, parts.device_bytes) {}

bool Backing::Close() {
  // No stream is touched: the program may have destroyed them already.
  if (captures_.any() || !Retry([&] { return parts_.streams.WaitForDevice(); }).ok()) return false;
  destroy_when_idle_.clear();
  chunks_.Clear();
  return true;
}

absl::Status Backing::WaitForDevice() {
  UNFRAG_TRY(settler_.WaitForDevice());
  destroy_when_idle_.clear();
  return absl::OkStatus();
}

void Backing::DestroyWhenIdle(std::shared_ptr<void> object) {
  const bool idle = !captures_.any() && Retry([&] { return parts_.driver.WaitForDevice(); }).ok();
  if (!idle) destroy_when_idle_.push_back(std::move(object));
}

absl::Status Backing::EndCapture(Stream stream) {
  UNFRAG_TRY(captures_.End(stream));
  // Raw streams that had joined it exist now, and may not for long.
  if (parts_.streams.any_foreign()) parts_.streams.Poll(StreamId::kNone).status().IgnoreError();
  // An import that ended during the capture still holds its exporter's memory. Trim tries again.
  if (!captures_.any() && !destroy_when_idle_.empty()) WaitForDevice().IgnoreError();
  return absl::OkStatus();
}

void Backing::Maintain() {
  Shrink().IgnoreError();
  RestoreReserve().IgnoreError();
}

absl::Status Backing::Trim(Bytes keep) {
  UNFRAG_ASSIGN(StreamProgress progress, settler_.Poll());
  if (progress.capturing) return absl::OkStatus();
  parts_.journal.Add(Event::Kind::kTrim, Range::At(Address(), keep));
  const Bytes held = chunks_.physical();
  const bool gives_back =
      held > keep && (HasFreeChunks(Location::kDevice) || !captures_.DepartingPools().empty());
  if (gives_back || HasFreeChunks(Location::kHost) || !destroy_when_idle_.empty()) {
    // Programs rely on this wait, which cudaFree has too, for work on streams that they never name.
    UNFRAG_TRY(WaitForDevice());
    UNFRAG_ASSIGN(progress, settler_.Poll(StreamId::kNone, Settler::Settling::kAfterWait));
    if (!progress.capturing) UNFRAG_TRY(GiveBack(keep));
    if (!progress.kept.owners.empty() && (chunks_.physical() > keep || keep.empty())) {
      UNFRAG_ASSIGN(progress, settler_.Flush(StreamId::kNone));
      if (!progress.capturing) UNFRAG_TRY(GiveBack(keep));
    }
    if (progress.capturing) return absl::OkStatus();
  }
  policy_.NoteTrim(held, chunks_.physical(), parts_.heap.activity().freed);
  parts_.heap.NoteTrim();
  UNFRAG_TRY(reclaimer_.RetireAliases(progress));
  return reclaimer_.ReleaseRegions(progress);
}

absl::Status Backing::SetBudget(Bytes budget) {
  if (chunks_.physical() > budget) UNFRAG_TRY(Trim(budget));
  policy_.SetBudget(budget);
  parts_.Ask(policy_, chunks_.physical());
  return absl::OkStatus();
}

absl::StatusOr<Capacity> Backing::MeasureCapacity() const {
  UNFRAG_ASSIGN(const Driver::MemoryInfo memory, parts_.driver.GetMemoryInfo());
  return policy_.CapacityWith(chunks_.physical(), memory.free);
}

bool Backing::HasFreeChunks(Location location) const {
  return !reclaimer_.CountFree(location).all().empty();
}

absl::Status Backing::GiveBack(Bytes keep) {
  UNFRAG_TRY(reclaimer_.ReleaseChunks(keep, Location::kDevice));
  return reclaimer_.ReleaseChunks(Bytes(), Location::kHost);
}

// Fences the streams in any case, so that a later miss finds their work ended.
absl::Status Backing::Shrink() {
  const Bytes keep = parts_.Ask(policy_, chunks_.physical()).release_above;
  const bool host_unused = HostChunksAreUnused();
  const bool too_large = chunks_.physical() > keep || host_unused;
  const bool worthwhile =
      too_large || !parts_.leases.Lock()->empty() ||
      absl::c_any_of(parts_.heap.ListedArenas(), std::mem_fn(&ListedArena::dead));
  if (!worthwhile) return settler_.Fence().status();
  UNFRAG_ASSIGN(const StreamProgress progress,
                settler_.Poll(StreamId::kNone, too_large ? Settler::Settling::kEverything
                                                         : Settler::Settling::kByRule));
  if (progress.capturing) return absl::OkStatus();
  if (host_unused) UNFRAG_TRY(reclaimer_.ReleaseChunks(Bytes(), Location::kHost));
  return reclaimer_.ReleaseChunks(keep);
}

absl::Status Backing::RestoreReserve(StreamId requester) {
  if (!watching_reserve_ || !parts_.options.remap) return absl::OkStatus();
  parts_.heap.Divert(Diversion::kReserveIsShort, false);
  UNFRAG_ASSIGN(const Capacity capacity, MeasureCapacity());
  const Bytes keep = capacity.outside_reserve;
  const auto short_of_it = [&] { return chunks_.physical() > keep && keep < policy_.budget(); };
  watching_reserve_ = capacity.Tight(chunks_.physical());
  if (!short_of_it()) return absl::OkStatus();
  parts_.heap.MaintainEagerly(true);
  if (!HasFreeChunks(Location::kDevice)) return absl::OkStatus();

  UNFRAG_ASSIGN(const StreamProgress progress,
                settler_.Poll(requester, Settler::Settling::kEverything));
  if (progress.capturing) return absl::OkStatus();
  // Beside foreign streams only a wait shows that work has ended, and a free must never wait.
  const bool foreign = parts_.streams.any_foreign();
  const Bytes freed = parts_.heap.activity().freed;
  const bool can_settle =
      !captures_.AnyGraphLives() && (!foreign || policy_.MayWaitForReserve(freed));
  if (foreign && can_settle && requester != StreamId::kNone) {
    policy_.NoteWaitForReserve(freed);
    UNFRAG_TRY(settler_.WaitAndFlush(requester).status());
  }
  UNFRAG_TRY(reclaimer_.ReleaseChunks(keep));
  // The rest is still in use. There may be no further free, so the next request looks again.
  parts_.heap.Divert(Diversion::kReserveIsShort,
                     can_settle && short_of_it() && HasFreeChunks(Location::kDevice));
  return absl::OkStatus();
}

bool Backing::HostChunksAreUnused() {
  const bool holds_any = !chunks_.held(Location::kHost).empty();
  parts_.heap.MaintainAtLeastEvery(holds_any ? parts_.device_bytes : Bytes(kUnlimited));
  return holds_any && policy_.TakeTurnToReleaseHostChunks(parts_.heap.activity().freed);
}

}  // namespace unfrag::internal
