#ifndef UNFRAG_LIB_CORE_SPACE_ARENA_H_
#define UNFRAG_LIB_CORE_SPACE_ARENA_H_

#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "lib/core/base/chunk_kind.h"
#include "lib/core/base/pending.h"
#include "lib/core/base/units.h"
#include "lib/core/space/lanes.h"
#include "lib/core/space/span.h"
#include "lib/core/space/vacancy.h"
#include "unfrag/types.h"

namespace unfrag::internal {

// The addresses that one kind of chunk backs, and what each stretch of them is doing. Chunks sit
// in "slots", at multiples of their size. Pure bookkeeping: no driver, no lock.
//
// No stream may use both of two neighbouring free spans: such spans are merged. But merging hands
// settled memory to one stream. So it is kept apart from pending memory while streams compete.
class Arena {
 public:
  struct Region {
    Range slots() const { return {first_edge.address, last_edge.address}; }

    Range reservation;
    Span first_edge;
    Span last_edge;
  };

  Arena(PoolId pool, ChunkKind kind) : ref_{this, pool, kind} {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  const ArenaRef& ref() const { return ref_; }
  Bytes chunk_size() const { return ref_.kind.size; }
  Bytes live_bytes() const { return live_; }
  Bytes backed_bytes() const { return backed_; }  // All but the holes.
  Bytes reserved_bytes() const;
  const std::list<Region>& regions() const { return regions_; }

  // --- Hits ---

  // Makes a block live where it fits best. Null if no free span that `stream` may use now holds it.
  Span* TakeBestFit(Bytes size, Bytes alignment, StreamId stream, int patience) {
    if (alignment != kBlockStep) [[unlikely]]
      return TakeAligned(size, alignment, stream, patience);
    Span* span = Find(size, stream, patience);
    return span == nullptr ? nullptr : TakeFront(span, size);
  }

  // The best free span for `size` that `stream` may use now, or null.
  Span* Find(Bytes size, StreamId stream, int patience) {
    Span* own = lanes_.OfStream(stream).Find(size, patience);
    if (lanes_.settled().empty() || (own != nullptr && contended_)) return own;
    Span* settled = lanes_.settled().Find(size, patience);
    return own == nullptr || (settled != nullptr && settled->bin < own->bin) ? settled : own;
  }

  // Makes the first `size` bytes of a free span live.
  Span* TakeFront(Span* span, Bytes size) {
    SizeBins& lane = lanes_.For(span->pending);
    lane.Remove(span);
    if (span->size > size) {
      Span* rest = Split(span, span->address + size);
      lane.File(rest, AtOpenEnd(rest));
    }
    span->state = Span::State::kLive;
    live_ += size;
    return span;
  }

  // Frees a live span, which `span->pending` may still touch.
  void Free(Span* span) {
    live_ -= span->size;
    FileFree(span);
  }

  // --- Misses ---

  void AddRegion(Range reservation);
  std::vector<Range> DropEmptyRegions(absl::FunctionRef<bool(Range)> may_go);

  // Sets aside the free spans and holes in `range`, looking for it from `hint` upwards, and returns
  // the first. Spans are only split here, so other hints stay good.
  Span* Claim(Span* hint, Range range);
  // The ends of a claim: undone, turned into a hole, or turned into the live `block`. Mapping
  // whole slots may leave free bytes at either side of the block, with their chunks' pending work.
  void Unclaim(Span* first, Range range);
  void MakeHole(Span* first, Range range);
  Span* MakeLive(Span* first, Range range, Range block, const Pending& head, const Pending& tail);

  // Joins or parts live spans.
  void Fuse(Span* span) { Absorb(span, span->after); }
  Span* SplitLive(Span* span, Address at) { return Split(span, at); }

  // --- Streams ---

  // Whether streams compete: each then takes its own frees before settled memory.
  bool contended() const { return contended_; }
  void SetContended(bool contended) {
    contended_ = contended;
    settled_apart_ |= contended;
  }
  // Says whether pending spans may now have settled neighbours to merge with.
  bool StopKeepingSettledApart() { return !contended_ && std::exchange(settled_apart_, false); }
  // No pending span has an earlier tick.
  Tick oldest_tick() const { return oldest_tick_; }

  // Gives each pending span the work that `revise` returns, if any, and merges it with what it can.
  using Revise = absl::FunctionRef<std::optional<Pending>(Range, const Pending&)>;
  void Refile(Revise revise, bool blocked_only);

  // --- Inspection ---

  Vacancy Copy(Span* span) const;
  const SizeBins& holes() const { return holes_; }
  Lanes& lanes() { return lanes_; }
  const Lanes& lanes() const { return lanes_; }

  std::vector<Span*> Spans() const;
  absl::Status Audit() const;

 private:
  // Whether the span could be lengthened without limit. Such a span is kept for a large request.
  static bool AtOpenEnd(const Span* span) {
    return span->after->Is(Span::State::kHole) && span->after->after->Is(Span::State::kEdge);
  }

  [[gnu::noinline]] Span* TakeAligned(Bytes size, Bytes alignment, StreamId stream, int patience);

  bool Mergeable(const Pending& a, const Pending& b) const {
    if (a.settled() || b.settled()) {
      if (settled_apart_) return a.settled() && b.settled();
      return a.UsableBy(a.owner) && b.UsableBy(b.owner);
    }
    // A foreign stream is never made to wait, so later frees must not hold back its earlier ones.
    return a.owner == b.owner && a.owner_ready == b.owner_ready &&
           (a.owner_ready || (a.streams == b.streams && (a.tick == b.tick || !IsForeign(a.owner))));
  }

  // Cuts `span` at `at`. The upper part, which is returned, is in no bin.
  Span* Split(Span* span, Address at) {
    Span* upper = spans_.Take();
    upper->address = at;
    upper->size = span->end() - at;
    upper->before = span;
    upper->after = span->after;
    upper->pending = span->pending;
    upper->state = span->state;
    span->after->before = upper;
    span->after = upper;
    span->size -= upper->size;
    return upper;
  }

  // Extends `span` over `neighbour`, which is in no bin.
  void Absorb(Span* span, Span* neighbour) {
    span->address = std::min(span->address, neighbour->address);
    span->size += neighbour->size;
    neighbour->before->after = neighbour->after;
    neighbour->after->before = neighbour->before;
    spans_.Return(neighbour);
  }

  // Absorbs `neighbour` if it is free and the same streams could use both.
  void TryMerge(Span* span, Span* neighbour) {
    const Pending& theirs = neighbour->pending;
    if (!neighbour->Is(Span::State::kFree) || !Mergeable(span->pending, theirs)) return;
    lanes_.For(theirs).Remove(neighbour);
    Pending& ours = span->pending;
    if (ours.settled()) {
      ours = theirs;
    } else {
      ours.tick = std::max(ours.tick, theirs.tick);
      ours.streams |= theirs.streams;
    }
    Absorb(span, neighbour);
  }

  void FileFree(Span* span) {
    NoteTick(span->pending);
    span->state = Span::State::kFree;
    TryMerge(span, span->before);
    TryMerge(span, span->after);
    lanes_.For(span->pending).File(span, AtOpenEnd(span));
  }

  void NoteTick(const Pending& work) {
    if (!work.settled()) oldest_tick_ = std::min(oldest_tick_, work.tick);
  }

  void FileHole(Span* span);
  void File(Span* span);
  void Unfile(Span* span);
  Span* FuseClaim(Span* first, Range range);

  const ArenaRef ref_;
  SpanStore spans_;
  Bytes live_;
  Bytes backed_;
  Tick oldest_tick_ = kEndOfTime;
  bool contended_ = false;
  bool settled_apart_ = false;

  Lanes lanes_;
  SizeBins holes_;
  std::list<Region> regions_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_SPACE_ARENA_H_
