#ifndef UNFRAG_LIB_CORE_POLICY_ACTION_H_
#define UNFRAG_LIB_CORE_POLICY_ACTION_H_

#include <optional>
#include <variant>

#include "lib/core/base/units.h"

namespace unfrag::internal {

// What the policy can ask of the core for a request. Each is safe whenever it is asked for.
namespace action {

// Find out what work has ended.
struct Poll {};
// Take a free range.
struct Reuse {};
// The same for what side streams used, if they have since joined the stream in its capture.
struct ReuseJoined {};
// Ask the driver how much could be held.
struct MeasureCapacity {};
// Send the pool's large blocks to the arena whose chunks suit it now, and start again there if that
// is another.
struct ChooseChunkSize {};
// Release free chunks of sizes that the pool no longer uses, as many as the request could need.
struct ReleaseOldSizes {};
// With a figure, keep settled memory apart from each stream's frees, and poll that often.
struct SetContended {
  std::optional<Bytes> bytes_per_poll;
};
// Ask the public Policy for its marks.
struct Decide {};
// Grow while the footprint is within `remap_above`, then move free chunks, then grow up to `limit`.
struct Map {
  Bytes remap_above;
  Bytes limit;
};
// Make the stream wait for one pending range that fits, and take it.
struct WaitForRange {};
// Make it wait for the oldest frees that it has not waited for, and take a range if one fits.
struct WaitForOldest {};
// Release free chunks until at most `keep` bytes are held.
struct Release {
  Bytes keep;
  bool own_kind_too = false;
};
// Block until all fenced work has ended, and poll.
struct WaitOnHost {};
struct DropCache {};
// Start again in the pool's next arena on the device.
struct NextArena {};
// Start again, and make other threads' allocations wait until the miss ends or overflows.
struct StopHits {};
// Start again in host memory.
struct Overflow {};
// Start again on the device, with none of it kept in reserve.
struct UseReserve {};

// See whether the memory that is mapped at a cached place is all free.
struct FindPlace {
  Address address;
};
// Take that place, with no new mapping.
struct TakePlace {};
// Make the stream wait for its memory.
struct WaitForPlace {};

struct GiveUp {};

}  // namespace action

using Action =
    std::variant<action::Poll, action::Reuse, action::ReuseJoined, action::MeasureCapacity,
                 action::ChooseChunkSize, action::ReleaseOldSizes, action::SetContended,
                 action::Decide, action::Map, action::WaitForRange, action::WaitForOldest,
                 action::Release, action::WaitOnHost, action::DropCache, action::NextArena,
                 action::StopHits, action::Overflow, action::UseReserve, action::FindPlace,
                 action::TakePlace, action::WaitForPlace, action::GiveUp>;

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_POLICY_ACTION_H_
