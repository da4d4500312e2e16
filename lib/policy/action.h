#ifndef UNFRAG_LIB_POLICY_ACTION_H_
#define UNFRAG_LIB_POLICY_ACTION_H_

#include <variant>

#include "lib/base/units.h"

namespace unfrag::internal {

// What the policy can ask of the core for a request. Each is safe whenever it is asked for.
namespace action {

// Find out what work has ended.
struct Poll {};
// Take a free range.
struct Reuse {};
// Ask the driver how much could be held.
struct MeasureCapacity {};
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
    std::variant<action::Poll, action::Reuse, action::MeasureCapacity, action::Decide, action::Map,
                 action::WaitForRange, action::WaitForOldest, action::Release, action::WaitOnHost,
                 action::DropCache, action::NextArena, action::Overflow, action::UseReserve,
                 action::FindPlace, action::TakePlace, action::WaitForPlace, action::GiveUp>;

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_POLICY_ACTION_H_
