#include "lib/core/allocator/remapper.h"

#include <algorithm>

#include "lib/core/base/status.h"
#include "lib/core/policy/footprint_policy.h"

namespace unfrag::internal {
namespace {

// In a new region, where nothing is mapped yet.
Bytes ChunksNeeded(const Request& request) {
  const Bytes chunk = request.arena.chunk_size();
  // If the chunk size is no power of two, an aligned block may have to start inside a chunk.
  const Bytes common = chunk.LargestPowerOfTwoFactor();
  const Bytes lead = request.alignment > common ? chunk - common : Bytes();
  const Address* at = std::get_if<Address>(&request.target);
  return Range::At(at != nullptr ? *at : Address(), lead + request.size).Outer(chunk).size();
}

}  // namespace

absl::StatusOr<bool> Remapper::Map(Bytes remap_above, Bytes limit) {
  const Location location = request_.arena.kind.location;
  for (bool region_added = false;;) {
    const Bytes held = chunks_.held(location);
    const Bytes most = std::min(limit, ceiling()).Beyond(held);
    UNFRAG_ASSIGN(std::optional<Plan> plan,
                  PlanAndClaim({.growth = {std::min(most, remap_above.Beyond(held)), most}}));
    if (!plan) {
      const bool lacks_only_addresses = missing_ <= most && request_.anywhere();
      if (!lacks_only_addresses || std::exchange(region_added, true)) return false;
      address_error_ = AddRegion();
      if (!address_error_.ok()) return false;
      continue;
    }

    // After a failure the chunks stay as spares, and the mappings as aliases. The next plan needs
    // them too, and the driver may have refused only the last of hundreds.
    const absl::Status created = CreateChunks(*plan);
    absl::Status status = created.ok() ? MapChunks(*plan) : created;
    if (status.ok()) {
      Commit(*plan);
      return true;
    }
    if (plan->first != nullptr) parts_.heap.Unclaim(request_.arena, plan->first, plan->claim);
    if (!absl::IsResourceExhausted(status)) return status;
    driver_refusal_ = status;
    // Someone else took the memory, or the page tables need some (rule 31).
    if (!created.ok()) {
      StopGrowing(location);
    } else if (!MakeRoomForPageTables()) {
      return false;
    }
  }
}

absl::StatusOr<std::optional<Plan>> Remapper::PlanAndClaim(Search search) {
  for (int conflicts = 0;;) {
    UNFRAG_ASSIGN(std::optional<Plan> plan, MakePlan(search));
    if (!plan && std::exchange(search.cut_short, false)) {
      search.most_spans = SIZE_MAX;
    } else if (!plan) {
      return plan;
    } else if (parts_.heap.Claim(request_.arena, plan->first, plan->claim, request_.stream,
                                 plan->evictions, taker())) {
      Reclaimer(parts_, chunks_).MoveOut(plan->evictions, request_.stream);
      return plan;
    } else if (++conflicts == kMostConflicts) {
      parts_.heap.Divert(Diversion::kContestedMiss, true);
    }
  }
}

absl::StatusOr<std::optional<Plan>> Remapper::MakePlan(Search& search) {
  const Address* at = std::get_if<Address>(&request_.target);
  const Donors donors = GatherDonors(search);
  missing_ = ChunksNeeded(request_).Beyond(donors.total());
  // Looking for a window takes a while. Beyond the donors, it has only a part-used chunk at each
  // end.
  if (at == nullptr && !donors.spans().empty() && !request_.pool.pinned() &&
      missing_ > search.growth.limit + request_.arena.chunk_size() * 2) {
    return std::nullopt;
  }
  UNFRAG_ASSIGN(std::vector<Vacancy> vacancies,
                at != nullptr ? CopyUnder(Range::At(*at, request_.size)) : CopyAroundHoles(search));
  std::erase_if(vacancies,
                [&](const Vacancy& span) { return !span.pending.UsableBy(request_.stream); });
  const Scene scene = {
      request_.arena.chunk_size(), vacancies, chunks_.table(), donors, progress_, search.growth};
  if (const auto* slots = std::get_if<Request::Slots>(&request_.target))
    return PlanFills(scene, *slots, {});
  if (at != nullptr) return PlanAt(scene, Range::At(*at, request_.size));
  return PlanAnywhere(scene, request_.size, request_.alignment);
}

Donors Remapper::GatherDonors(Search& search) const {
  const ChunkKind kind = request_.arena.kind;
  // Twice what it needs, as the block may cover some of them.
  const Survey survey = {.pending = kind.size,
                         .settled = kind.size,
                         .usable_by = taker(),
                         .most = search.most_spans,
                         .enough = ChunksNeeded(request_) * 2};
  const ChunkTable& table = chunks_.table();
  const bool too_many_aliases =
      !progress_.capturing &&
      table.aliases().size() > kStuckAliasFactor * MostAliases(table.chunks().size());
  if (!parts_.options.remap || too_many_aliases) return {{}, table, kind, taker()};
  std::vector<Vacancy> free;
  Bytes chunks;
  for (const ListedArena& listed : parts_.heap.ListedArenas()) {
    if (!listed.lends || !kind.Accepts(listed.arena.kind)) continue;
    if (free.size() >= survey.most && chunks >= survey.enough) {
      search.cut_short = true;
      break;
    }
    for (const Vacancy& span : parts_.heap.Copy(listed.arena, survey, &search.cut_short)) {
      chunks += span.whole_chunks().size();
      free.push_back(span);
    }
  }
  return {std::move(free), table, kind, taker()};
}

std::vector<Vacancy> Remapper::CopyAroundHoles(Search& search) const {
  Survey survey = {.holes = true,
                   .neighbours = true,
                   .usable_by = request_.stream,
                   .most = search.most_spans,
                   .least_hole = request_.size / 2};
  // The stream's own frees and the settled memory beside them have not been merged.
  if (parts_.heap.Measure(request_.arena).contended) survey.pending = Bytes();
  std::vector<Vacancy> vacancies = parts_.heap.Copy(request_.arena, survey, &search.cut_short);
  SortByAddress(vacancies);
  return vacancies;
}

absl::StatusOr<std::vector<Vacancy>> Remapper::CopyUnder(Range block) const {
  std::vector<Vacancy> vacancies =
      parts_.heap.Copy(request_.arena, {.pending = Bytes(), .settled = Bytes(), .holes = true});
  std::erase_if(vacancies,
                [&](const Vacancy& span) { return span.range.Intersect(block).empty(); });
  SortByAddress(vacancies);
  Bytes vacant;
  for (const Vacancy& span : vacancies) {
    if (!span.ends_region || span.range.end >= block.end)
      vacant += span.range.Intersect(block).size();
  }
  if (vacant == block.size()) return vacancies;
  return absl::InvalidArgumentError("the range is not free, or not all within the pool");
}

absl::Status Remapper::CreateChunks(Plan& plan) {
  for (Fill& fill : plan.fills) {
    if (fill.source != Fill::Source::kCreated) continue;
    UNFRAG_ASSIGN(fill.chunk, chunks_.Create(request_.arena.kind));
  }
  return absl::OkStatus();
}

absl::Status Remapper::MapChunks(const Plan& plan) {
  for (const Fill& fill : plan.fills) {
    if (fill.source == Fill::Source::kRevived) continue;
    if (chunks_.table().aliases().contains(fill.slot)) UNFRAG_TRY(chunks_.Unmap(fill.slot));
    UNFRAG_TRY(chunks_.Map(fill.slot, fill.chunk, parts_.streams.now()));
    if (fill.source == Fill::Source::kMoved) policy_.NoteChurn(fill.chunk->kind.size);
  }
  return absl::OkStatus();
}

void Remapper::Commit(const Plan& plan) {
  const ArenaRef arena = request_.arena;
  std::pair<Pending, Pending> ends;
  for (const Fill& fill : plan.fills) {
    ends.second = chunks_.table().MoveIn(fill.slot);
    if (&fill == &plan.fills.front()) ends.first = ends.second;
  }
  if (!arena.kind.on_host()) NoteFills(plan);
  if (plan.first != nullptr)
    block_ = parts_.heap.MakeLive(arena, plan.first, plan.claim, plan.block, ends);
}

void Remapper::NoteFills(const Plan& plan) const {
  const auto created = [](const Fill& fill) { return fill.source == Fill::Source::kCreated; };
  for (auto fill = plan.fills.begin(); fill != plan.fills.end();) {
    const bool grown = created(*fill);
    Range run = {fill->slot, fill->slot};
    for (; fill != plan.fills.end() && fill->slot == run.end && created(*fill) == grown; ++fill)
      run.end += request_.arena.chunk_size();
    if (!grown) parts_.counters.Lock()->remapped_bytes += run.size().count();
    parts_.journal.Add(grown ? Event::Kind::kGrow : Event::Kind::kRemap, run, request_.stream,
                       request_.pool.id);
  }
}

absl::Status Remapper::AddRegion() {
  const ArenaRef arena = request_.arena;
  const Bytes least =
      request_.size + (request_.alignment > kBlockStep ? request_.alignment : Bytes());
  const Bytes preferred =
      PreferredRegionSize({.kind = arena.kind,
                           .default_pool = arena.pool == PoolId::kDefault,
                           .pinned = request_.pool.pinned(),
                           .block = request_.size,
                           .reserved = parts_.heap.Measure(arena).reserved,
                           .all_reserved = Bytes(parts_.counters.Lock()->address_bytes),
                           .device = parts_.device_bytes});
  absl::StatusOr<Range> range = chunks_.Reserve(least, preferred, arena.chunk_size());
  if (!range.ok() && !progress_.capturing &&
      Reclaimer(parts_, chunks_).ReclaimAddresses(progress_).ok()) {
    range = chunks_.Reserve(least, preferred, arena.chunk_size());
  }
  if (range.ok()) parts_.heap.AddRegion(arena, *range);
  return range.status();
}

// Unmaps the idle aliases, or else releases free chunks: twice as many each time.
bool Remapper::MakeRoomForPageTables() {
  if (progress_.capturing) return false;
  Reclaimer reclaimer(parts_, chunks_);
  const size_t aliases = chunks_.table().aliases().size();
  if (!std::exchange(aliases_retired_, true)) {
    reclaimer.RetireAliases(progress_).IgnoreError();
    if (chunks_.table().aliases().size() < aliases) return true;
  }
  const Bytes held = chunks_.physical();
  reclaimer.ReleaseChunks(held.Beyond(freed_for_page_tables_ + Bytes(1))).IgnoreError();
  if (chunks_.physical() == held) return false;
  freed_for_page_tables_ += held - chunks_.physical();
  StopGrowing(Location::kDevice);  // Or a new chunk would take the room again.
  return true;
}

// A graph replays on streams that the allocator never sees, so order on this one is not enough.
// Nor may a chunk that a graph can touch go to a pool, which gives it up when it is released.
StreamId Remapper::taker() const {
  if (request_.pool.id != PoolId::kDefault && !progress_.kept.owners.empty())
    return StreamId::kNone;
  return request_.pool.pinned() ? StreamId::kNone : request_.stream;
}

}  // namespace unfrag::internal
