#include "lib/core/telemetry/explain.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace unfrag::internal {
namespace {

// What the allocator may still take from the device.
uint64_t RoomToGrow(const Situation& situation) {
  const Usage& usage = situation.usage;
  const uint64_t held = std::min(usage.capacity_bytes, situation.stats.physical_bytes);
  return std::min(usage.capacity_bytes - held, usage.unclaimed_bytes);
}

// The report's page and docs/out-of-memory.md name the parts in the same words.
std::string DescribeUsage(const Situation& situation) {
  const Usage& usage = situation.usage;
  std::string text = absl::StrFormat("The %s of device %d:\n", FormatSize(usage.device_bytes),
                                     situation.options.device);
  const auto row = [&](uint64_t bytes, const std::string& what) {
    absl::StrAppendFormat(&text, "  %12s  %s\n", FormatSize(bytes), what);
  };
  row(usage.live_bytes, "live");
  row(usage.pending_bytes, "freed, waiting on streams");
  row(usage.pinned_bytes, "free, pinned by pools");
  row(usage.stranded_bytes, "free, inside part-used chunks");
  row(usage.idle_bytes, "free, in idle chunks");
  row(usage.others_bytes, "held by other processes and libraries");
  const uint64_t room = RoomToGrow(situation);
  row(room, "unclaimed, and free to take");
  if (usage.unclaimed_bytes > room) {
    row(usage.unclaimed_bytes - room, "unclaimed, but beyond the budget or headroom");
  }
  if (situation.budget_bytes != kUnlimited) {
    absl::StrAppend(&text, "The budget is ", FormatSize(situation.budget_bytes), ".\n");
  }
  if (situation.options.headroom_bytes != 0) {
    absl::StrAppend(&text, "The headroom is ", FormatSize(situation.options.headroom_bytes), ".\n");
  }
  if (situation.options.overflow_bytes != 0) {
    absl::StrAppend(&text, "Overflow holds ", FormatSize(situation.stats.overflow_bytes),
                    " of host memory, with ", FormatSize(situation.stats.overflow_live_bytes),
                    " live, of which ", FormatSize(situation.stats.spilled_live_bytes),
                    " spilled; its cap is ", FormatSize(situation.options.overflow_bytes), ".\n");
  }
  absl::StrAppend(&text, "The largest request that would succeed is ",
                  FormatSize(usage.largest_allocation_bytes), ".\n");
  if (!situation.largest_blocks.empty()) {
    absl::StrAppend(&text, "Largest live blocks, of ", situation.stats.live_blocks, ":\n");
  }
  for (const Block& block : situation.largest_blocks) {
    row(block.bytes,
        absl::StrFormat("at %p%s%s", block.address, block.tag.empty() ? "" : "  ", block.tag));
  }
  return text;
}

// Each kind of block has chunks of its own, so a kind that holds few cannot be to blame.
const char* AdviseOnStranding(const Situation& situation) {
  const Stats& stats = situation.stats;
  if (stats.small_chunk_bytes >= situation.usage.stranded_bytes / 2) {
    return "free the small long-lived blocks that keep chunks part-used, or allocate them together "
           "or in a pool of their own. Remapping moves only wholly free chunks.";
  }
  if (stats.growable_bytes + stats.dedicated_bytes >= situation.usage.live_bytes / 2)
    return "use fewer and larger growable buffers or dedicated blocks: each holds whole chunks.";
  return "allocate long-lived blocks together or in a pool of their own, or lower the option "
         "chunk: each gap between live blocks strands up to a chunk at either end.";
}

// Host chunks come whole, so the last few may not fit under the cap.
bool CapIsReached(const Situation& situation, uint64_t request_bytes) {
  return situation.overflow == Situation::Overflow::kAllowed &&
         situation.stats.overflow_bytes + request_bytes + situation.host_chunk_bytes >
             situation.options.overflow_bytes;
}

// The cause that holds the most memory, if that would cover the shortfall. Otherwise the job is
// simply too large.
std::string Advise(const Situation& situation, uint64_t request_bytes) {
  const Usage& usage = situation.usage;
  if (request_bytes > usage.device_bytes + situation.options.overflow_bytes)
    return "check the size: it is more than the whole device.";
  const uint64_t needed = usage.live_bytes + situation.stats.overflow_live_bytes + request_bytes;
  if (CapIsReached(situation, request_bytes)) {
    // The rest of the step needs more, so this leaves room for half as much again.
    const uint64_t cap = needed + needed / 2 - usage.live_bytes;
    return absl::StrFormat(
        "raise the cap. Overflow is on, but its cap is reached: the live blocks and this request "
        "need %s in all. Run a Python program with\n  UNFRAG=overflow=%dGiB",
        FormatSize(needed), (cap >> 30) + 1);
  }
  const uint64_t room = RoomToGrow(situation);
  if (request_bytes <= usage.idle_bytes + usage.pending_bytes + room) {
    if (!situation.options.remap) return "turn remapping on: enough memory is free, but in pieces.";
    if (situation.capturing) {
      return "trim before the capture starts: while it runs, the allocator can neither wait for "
             "freed memory nor release it.";
    }
  }
  if (situation.unjoined_bytes >= request_bytes) {
    return "join each side stream before the next allocation: in a capture, a block given to "
           "RecordUse (record_stream) is reused only if the capture allocated it, and its own "
           "stream has since waited for the others.";
  }
  const bool budget_binds = usage.capacity_bytes == situation.budget_bytes;
  struct Cause {
    uint64_t bytes;
    const char* cure;
  };
  const std::array causes = {
      Cause{usage.unclaimed_bytes - room, budget_binds
                                              ? "raise the budget: the device has room."
                                              : "lower the headroom: the device has room."},
      Cause{usage.pinned_bytes,
            "destroy graphs and release pools that are no longer needed, or let graphs share a "
            "pool."},
      Cause{usage.stranded_bytes, AdviseOnStranding(situation)},
      Cause{budget_binds ? 0 : usage.others_bytes,
            "stop other processes on this device, or shrink other libraries' caches."},
  };
  const Cause& largest =
      *std::max_element(causes.begin(), causes.end(),
                        [](const Cause& a, const Cause& b) { return a.bytes < b.bytes; });
  // Every job strands a few percent, and no arrangement of its blocks wins all of that back.
  const bool usual_stranding =
      largest.bytes == usage.stranded_bytes && usage.stranded_bytes < usage.capacity_bytes / 20;
  if (largest.bytes > 0 && largest.bytes + usage.largest_allocation_bytes >= request_bytes &&
      !usual_stranding) {
    return largest.cure;
  }
  return absl::StrCat(
      "use less memory, for example with a smaller batch: the live blocks and this request need ",
      FormatSize(needed), ", and the device can hold ", FormatSize(usage.capacity_bytes),
      " of that.");
}

std::string AdviseOnOverflow(const Situation& situation, uint64_t request_bytes) {
  switch (situation.overflow) {
    case Situation::Overflow::kOff:
      return "\nWith the option overflow, the job would go on in host memory, more slowly. Run a "
             "Python program with\n  UNFRAG=overflow=on";
    case Situation::Overflow::kSuspended:
      return "\nOverflow into host memory is suspended by a scope without overflow.";
    case Situation::Overflow::kAllowed:
      if (CapIsReached(situation, request_bytes)) break;
      return "\nOverflow could not serve it either: the host has no memory left.";
    case Situation::Overflow::kBarred:
      break;
  }
  return "";
}

}  // namespace

std::string Summarize(const Situation& situation) {
  const Stats& stats = situation.stats;
  std::string text = DescribeUsage(situation);
  absl::StrAppendFormat(&text, "Held: %s (peak %s). Peak live: %s.\n",
                        FormatSize(stats.physical_bytes), FormatSize(stats.peak_physical_bytes),
                        FormatSize(stats.peak_live_bytes));
  if (stats.overflowed_bytes + stats.spilled_bytes != 0) {
    absl::StrAppend(&text, "Overflowed: ", FormatSize(stats.overflowed_bytes),
                    " in all. Spilled: ", FormatSize(stats.spilled_bytes),
                    " in all. Peak of host memory: ", FormatSize(stats.peak_overflow_bytes), ".\n");
  }
  if (stats.sleeping_bytes != 0)
    absl::StrAppend(&text, "Asleep: ", FormatSize(stats.sleeping_bytes), ".\n");
  absl::StrAppendFormat(&text,
                        "Allocations: %d (%d missed, %d failed). Remapped: %s. Waits: %d on "
                        "streams, %d on the host.\n",
                        stats.allocations, stats.misses, stats.failures,
                        FormatSize(stats.remapped_bytes), stats.stream_waits, stats.host_waits);
  return text;
}

std::string ExplainOutOfMemory(const Situation& situation, uint64_t request_bytes) {
  return absl::StrCat("out of memory: cannot allocate ", FormatSize(request_bytes), ".\n",
                      DescribeUsage(situation),
                      "Most likely to help: ", Advise(situation, request_bytes),
                      AdviseOnOverflow(situation, request_bytes));
}

}  // namespace unfrag::internal
