// The C face of unfrag/telemetry.h.

#include <bit>
#include <cstdlib>
#include <cstring>
#include <new>

#include "lib/hosts/c/boundary.h"
#include "unfrag/telemetry.h"

namespace unfrag::c_abi {
namespace {

// Both sets of enumerators grow only at the end, so their last ones pin them.
static_assert(static_cast<int>(Event::Kind::kSpill) == UNFRAG_EVENT_SPILL);
static_assert(static_cast<int>(Snapshot::State::kAsleep) == UNFRAG_RANGE_ASLEEP);

// For a C struct that has the same counters in the same order, after its size.
template <typename Shown, typename Counters>
Shown WithSize(const Counters& counters) {
  struct Sized {
    size_t struct_size;
    Counters counters;
  };
  return std::bit_cast<Shown>(Sized{sizeof(Shown), counters});
}

unfrag_stats ToC(const Stats& stats) { return WithSize<unfrag_stats>(stats); }
unfrag_usage ToC(const Usage& usage) { return WithSize<unfrag_usage>(usage); }

unfrag_block ToC(const Block& block) {
  return {.struct_size = sizeof(unfrag_block),
          .address = block.address,
          .bytes = block.bytes,
          .stream = block.stream,
          .pool = static_cast<unfrag_pool>(block.pool),
          .tag = block.tag.c_str(),
          .overflowed = block.overflowed};
}

unfrag_event ToC(const Event& event) {
  return {.struct_size = sizeof(unfrag_event),
          .sequence = event.sequence,
          .kind = static_cast<int32_t>(event.kind),
          .address = event.address,
          .bytes = event.bytes,
          .stream = event.stream,
          .pool = static_cast<unfrag_pool>(event.pool)};
}

unfrag_snapshot_pool ToC(const Snapshot::Pool& pool) {
  return {.struct_size = sizeof(unfrag_snapshot_pool),
          .id = static_cast<unfrag_pool>(pool.id),
          .name = pool.name.c_str(),
          .pinned = pool.pinned,
          .asleep = pool.asleep};
}

unfrag_snapshot_region ToC(const Snapshot::Region& region) {
  return {.struct_size = sizeof(unfrag_snapshot_region),
          .address = region.address,
          .bytes = region.bytes,
          .chunk_bytes = region.chunk_bytes,
          .small_blocks = region.small_blocks,
          .overflow = region.overflow};
}

unfrag_snapshot_range ToC(const Snapshot::Range& range) {
  return {.struct_size = sizeof(unfrag_snapshot_range),
          .address = range.address,
          .bytes = range.bytes,
          .state = static_cast<int32_t>(range.state),
          .requested_bytes = range.requested_bytes,
          .stream = range.stream,
          .tag = range.tag.c_str()};
}

unfrag_snapshot_mapping ToC(const Snapshot::Mapping& mapping) {
  return {.struct_size = sizeof(unfrag_snapshot_mapping),
          .address = mapping.address,
          .chunk = mapping.chunk,
          .stale = mapping.stale};
}

template <typename Shown>
using VisitCallback = void (*)(void* context, const Shown* shown);

template <typename Item, typename Shown>
void ShowOne(const Item& item, VisitCallback<Shown> visit, void* context) {
  if (visit == nullptr) return;
  const Shown shown = ToC(item);
  visit(context, &shown);
}

template <typename Item, typename Shown>
void ShowEach(const std::vector<Item>& items, VisitCallback<Shown> visit, void* context) {
  for (const Item& item : items) ShowOne(item, visit, context);
}

char* CopyForCaller(const std::string& text) {
  char* copy = strdup(text.c_str());
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

template <typename Value>
absl::StatusOr<char*> JsonForCaller(const absl::StatusOr<Value>& value) {
  if (!value.ok()) return value.status();
  return CopyForCaller(ToJson(*value));
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void unfrag_free_text(char* text) { std::free(text); }

unfrag_status unfrag_get_stats(const unfrag_allocator* allocator, unfrag_stats* stats) {
  return Call(allocator, [&](Allocator& self) { return WriteStruct(ToC(self.GetStats()), stats); });
}

unfrag_status unfrag_reset_peaks(unfrag_allocator* allocator) {
  return Call(allocator, [](Allocator& self) {
    self.ResetPeaks();
    return absl::OkStatus();
  });
}

unfrag_status unfrag_get_usage(unfrag_allocator* allocator, unfrag_usage* usage) {
  return Call(allocator, [&](Allocator& self) {
    const absl::StatusOr<Usage> found = self.GetUsage();
    return found.ok() ? WriteStruct(ToC(*found), usage) : found.status();
  });
}

unfrag_status unfrag_largest_allocation(unfrag_allocator* allocator, uint64_t* bytes) {
  return CallInto(allocator, bytes, [](Allocator& self) { return self.LargestAllocation(); });
}

unfrag_status unfrag_find_block(const unfrag_allocator* allocator, const void* address,
                                unfrag_block* block) {
  return Call(allocator, [&](Allocator& self) {
    const absl::StatusOr<Block> found = self.FindBlock(address);
    if (!found.ok()) return found.status();
    unfrag_block shown = ToC(*found);
    shown.tag = nullptr;  // Its text does not outlive this call.
    return WriteStruct(shown, block);
  });
}

unfrag_status unfrag_set_history_limit(unfrag_allocator* allocator, uint64_t events) {
  return Call(allocator, [&](Allocator& self) {
    self.SetHistoryLimit(events);
    return absl::OkStatus();
  });
}

unfrag_status unfrag_mark_step(unfrag_allocator* allocator) {
  return Call(allocator, [](Allocator& self) {
    self.MarkStep();
    return absl::OkStatus();
  });
}

unfrag_status unfrag_audit(unfrag_allocator* allocator) {
  return Call(allocator, [](Allocator& self) { return self.Audit(); });
}

unfrag_status unfrag_summary(unfrag_allocator* allocator, char** text) {
  return CallInto(allocator, text, [](Allocator& self) -> absl::StatusOr<char*> {
    const absl::StatusOr<std::string> summary = self.Summary();
    if (!summary.ok()) return summary.status();
    return CopyForCaller(*summary);
  });
}

unfrag_status unfrag_stats_json(const unfrag_allocator* allocator, char** text) {
  return CallInto(allocator, text,
                  [](Allocator& self) { return CopyForCaller(ToJson(self.GetStats())); });
}

unfrag_status unfrag_usage_json(unfrag_allocator* allocator, char** text) {
  return CallInto(allocator, text, [](Allocator& self) { return JsonForCaller(self.GetUsage()); });
}

unfrag_status unfrag_snapshot_json(unfrag_allocator* allocator, char** text) {
  return CallInto(allocator, text,
                  [](Allocator& self) { return JsonForCaller(self.TakeSnapshot()); });
}

unfrag_status unfrag_largest_blocks_json(const unfrag_allocator* allocator, size_t count,
                                         char** text) {
  return CallInto(allocator, text, [&](Allocator& self) {
    return CopyForCaller(ToJson(self.LargestBlocks(count)));
  });
}

unfrag_status unfrag_history_json(const unfrag_allocator* allocator, uint64_t from_sequence,
                                  char** text) {
  return CallInto(allocator, text, [&](Allocator& self) {
    return CopyForCaller(ToJson(self.History(from_sequence)));
  });
}

unfrag_status unfrag_visit_snapshot(unfrag_allocator* allocator,
                                    const unfrag_snapshot_visitor* visitor, void* context) {
  return Call(allocator, [&](Allocator& self) {
    unfrag_snapshot_visitor visit{};
    if (absl::Status read = ReadStruct(visitor, visit); !read.ok()) return read;
    const absl::StatusOr<Snapshot> snapshot = self.TakeSnapshot();
    if (!snapshot.ok()) return snapshot.status();
    for (const Snapshot::Pool& pool : snapshot->pools) {
      ShowOne(pool, visit.pool, context);
      for (const Snapshot::Region& region : pool.regions) {
        ShowOne(region, visit.region, context);
        ShowEach(region.ranges, visit.range, context);
        ShowEach(region.mappings, visit.mapping, context);
      }
    }
    return absl::OkStatus();
  });
}

unfrag_status unfrag_visit_largest_blocks(const unfrag_allocator* allocator, size_t count,
                                          VisitCallback<unfrag_block> visit, void* context) {
  return Call(allocator, [&](Allocator& self) {
    ShowEach(self.LargestBlocks(count), visit, context);
    return absl::OkStatus();
  });
}

unfrag_status unfrag_visit_history(const unfrag_allocator* allocator, uint64_t from_sequence,
                                   VisitCallback<unfrag_event> visit, void* context) {
  return Call(allocator, [&](Allocator& self) {
    ShowEach(self.History(from_sequence), visit, context);
    return absl::OkStatus();
  });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace unfrag::c_abi
