#ifndef UNFRAG_TESTS_SPACE_DRAWN_ARENA_H_
#define UNFRAG_TESTS_SPACE_DRAWN_ARENA_H_

#include <string>
#include <string_view>

#include "lib/core/space/arena.h"

namespace unfrag::internal {

// An arena of one region, made from a picture with a character for each chunk slot:
//
//   #  a live block       .  a hole
//   o  free and settled   1  free, and pending on stream 1 (or 2, and so on)
class DrawnArena {
 public:
  static constexpr Bytes kSlot = MiB(16);
  static constexpr Address SlotAt(size_t index) {
    return Address(uint64_t{1} << 40) + kSlot * index;
  }
  static constexpr Pending PendingOn(StreamId stream) {
    return {.tick = 1, .streams = StreamSet(stream), .owner = stream, .owner_ready = true};
  }

  explicit DrawnArena(std::string_view picture) {
    arena.AddRegion({SlotAt(0), SlotAt(picture.size())});
    for (size_t i = 0; i < picture.size(); ++i) {
      if (picture[i] == '.') continue;
      const Range slot = Range::At(SlotAt(i), kSlot);
      arena.MakeLive(arena.Claim(At(i), slot), slot, slot, {}, {});
    }
    for (size_t i = 0; i < picture.size(); ++i) {
      if (picture[i] == '.' || picture[i] == '#') continue;
      Span* span = At(i);
      span->pending = picture[i] == 'o' ? Pending() : PendingOn(StreamId(picture[i] - '0'));
      arena.Free(span);
    }
  }

  // The same kind of picture, with a space between spans.
  std::string Draw() const {
    std::string picture;
    for (const Span* span : arena.Spans()) {
      char mark = span->pending.settled()
                      ? 'o'
                      : static_cast<char>('0' + static_cast<int>(span->pending.owner));
      if (!span->Is(Span::State::kFree)) mark = span->Is(Span::State::kHole) ? '.' : '#';
      picture.append(picture.empty() ? "" : " ").append(span->size / kSlot, mark);
    }
    return picture;
  }

  Span* At(size_t slot) const {
    Span* span = arena.regions().front().first_edge.after;
    while (span->end() <= SlotAt(slot)) span = span->after;
    return span;
  }

  Arena arena{PoolId::kDefault, {kSlot}};
};

}  // namespace unfrag::internal

#endif  // UNFRAG_TESTS_SPACE_DRAWN_ARENA_H_
