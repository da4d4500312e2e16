#include "lib/core/chunks/chunk_store.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "lib/core/base/status.h"
#include "unfrag/options.h"

namespace unfrag::internal {

absl::Status ChunkStore::Probe() {
  if (sharing_) return absl::OkStatus();
  UNFRAG_ASSIGN(sharing_, TrySharing(driver_, driver_.AdvertisedSharing(), {granularity_.minimum}));
  return absl::OkStatus();
}

absl::StatusOr<Range> ChunkStore::Reserve(Bytes least, Bytes preferred, Bytes chunk_size) {
  // The driver aligns to powers of two only (rule 2). Other slot sizes need room to line up.
  const Bytes alignment = chunk_size.LargestPowerOfTwoFactor();
  // Some platforms refuse large reservations (rule 59), and some have few addresses in all. Since a
  // reservation cannot shrink, one that is larger than needed must leave as much again for others.
  for (Bytes size = preferred;; size = size / 2) {
    const Bytes slots = std::max(size, least).RoundUp(chunk_size);
    const Bytes padded = slots + chunk_size - alignment;
    absl::StatusOr<Range> range = ReserveExactly(padded, alignment);
    if (slots > least.RoundUp(chunk_size)) {
      if (!range.ok()) continue;
      if (const absl::StatusOr<Range> rest = ReserveExactly(padded, alignment); rest.ok()) {
        FreeUnused(*rest);
        return range;
      }
      FreeUnused(*range);
      continue;
    }
    if (!absl::IsResourceExhausted(range.status())) return range;
    return absl::ResourceExhaustedError(absl::StrCat(
        "out of address space, not of memory: cannot reserve ", FormatSize(slots.count()),
        " beside the ", FormatSize(counters_.Lock()->address_bytes), " reserved already (",
        range.status().message(), ")"));
  }
}

absl::Status ChunkStore::FreeAbandoned() {
  for (; !abandoned_.empty(); abandoned_.pop_back()) {
    const Range range = abandoned_.back();
    std::vector<Address> left;
    for (const auto& [address, alias] : Within(table_.aliases(), range)) left.push_back(address);
    for (const Address address : left) UNFRAG_TRY(Unmap(address));
    UNFRAG_TRY(Unreserve(range));
  }
  return absl::OkStatus();
}

absl::StatusOr<Range> ChunkStore::ReserveExactly(Bytes size, Bytes alignment) {
  UNFRAG_ASSIGN(const Range range, driver_.Reserve(size, alignment));
  reservations_[range.begin] = range;
  counters_.Lock()->address_bytes += size.count();
  return range;
}

absl::Status ChunkStore::Unreserve(Range reservation) {
  UNFRAG_TRY(driver_.Unreserve(reservation));
  reservations_.erase(reservation.begin);
  counters_.Lock()->address_bytes -= reservation.size().count();
  return absl::OkStatus();
}

void ChunkStore::FreeUnused(Range reservation) {
  if (!Unreserve(reservation).ok()) Abandon(reservation);
}

absl::StatusOr<const Chunk*> ChunkStore::Create(ChunkKind kind) {
  UNFRAG_TRY(Probe());
  UNFRAG_ASSIGN(const Handle handle, driver_.Create(kind, *sharing_));
  return table_.Add(handle, kind);
}

bool ChunkStore::DriverCanGive(Bytes bytes) {
  const ChunkKind kind = {.size = bytes.RoundUp(granularity_.minimum), .dedicated = true};
  const absl::StatusOr<Handle> handle = driver_.Create(kind, {});
  // What cannot be released now is counted, and left for a trim.
  return handle.ok() && Release(table_.Add(*handle, kind)).ok();
}

absl::Status ChunkStore::Release(const Chunk* chunk) {
  // Whoever used the chunk last was ordered after the users of its aliases.
  while (!chunk->aliases.empty()) UNFRAG_TRY(Unmap(chunk->aliases.back()));
  UNFRAG_TRY(driver_.Release(chunk->handle));
  table_.Remove(chunk);
  return absl::OkStatus();
}

// One chunk at a time, here and below: the cost is for each handle anyway (rule 30), and a failure
// is never partial.
absl::Status ChunkStore::Map(Address address, const Chunk* chunk, Tick now) {
  const Range slot = Range::At(address, chunk->kind.size);
  UNFRAG_TRY(driver_.Map(slot, chunk->handle));
  ++counters_.Lock()->driver.map;
  absl::Status granted = Grant(slot, readers_);
  table_.AddAlias(address, chunk, now, granted.ok());
  if (!granted.ok()) Unmap(address).IgnoreError();
  return granted;
}

absl::Status ChunkStore::Grant(Range slot, absl::Span<const int> readers) {
  UNFRAG_TRY(driver_.GrantAccess(slot, readers));
  ++counters_.Lock()->driver.access;
  return absl::OkStatus();
}

absl::Status ChunkStore::Unmap(Address alias) {
  UNFRAG_TRY(driver_.Unmap(Range::At(alias, table_.aliases().at(alias).chunk->kind.size)));
  table_.RemoveAlias(alias);
  ++counters_.Lock()->driver.unmap;
  return absl::OkStatus();
}

absl::Status ChunkStore::AddPeer(int ordinal) {
  if (absl::c_linear_search(readers_, ordinal)) return absl::OkStatus();
  UNFRAG_TRY(driver_.CheckPeer(ordinal));
  UNFRAG_ASSIGN(const Bytes theirs, driver_.Granularity(ordinal, Location::kDevice));
  if (granularity_.minimum.RoundUp(theirs) != granularity_.minimum) {
    return absl::UnimplementedError(
        absl::StrCat("device ", ordinal, " maps memory in larger steps than this one"));
  }
  for (const auto& [address, chunk] : table_.homes())
    UNFRAG_TRY(Grant(Range::At(address, chunk->kind.size), {ordinal}));
  for (const auto& [address, alias] : table_.aliases())
    UNFRAG_TRY(Grant(Range::At(address, alias.chunk->kind.size), {ordinal}));
  readers_.push_back(ordinal);
  return absl::OkStatus();
}

void ChunkStore::Clear() {
  abandoned_.clear();
  for (const auto& [begin, range] : reservations_) {
    table_.MoveOut(range, {});
    Abandon(range);
  }
  std::vector<const Chunk*> chunks;
  for (const auto& [serial, chunk] : table_.spares()) chunks.push_back(chunk);
  for (const Chunk* chunk : chunks) Retry([&] { return Release(chunk); }).IgnoreError();
  Retry([&] { return FreeAbandoned(); }).IgnoreError();
}

}  // namespace unfrag::internal
