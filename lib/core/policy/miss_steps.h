#ifndef UNFRAG_LIB_CORE_POLICY_MISS_STEPS_H_
#define UNFRAG_LIB_CORE_POLICY_MISS_STEPS_H_

#include <optional>

#include "lib/core/base/units.h"
#include "lib/core/policy/footprint_policy.h"

namespace unfrag::internal {

// Where a request may get its chunks.
enum class Room {
  kRegrowth,        // The large chunks of a job that trims in every step.
  kOutsideReserve,  // The device, but for what other libraries are left.
  kWholeDevice,
  kHost,
};

// A request that no hit could serve, as it stands in the arena that is being tried.
struct MissFigures {
  Bytes spare() const { return capacity.Beyond(held); }
  bool full() const { return spare() < size.RoundUp(chunk); }

  Bytes size;
  Bytes chunk;
  Bytes held;
  Bytes capacity;
  Bytes peak_live;
  Bytes others_free;  // Freed by other streams, and usable by them alone.
  Bytes missing;      // The new chunks that the last Map needed.
  bool capturing = false;
  bool contended = false;  // Streams compete in the arena.
};

// What can be done for such a request. Each step is safe whenever it is taken.
class MissSteps {
 public:
  virtual ~MissSteps() = default;

  // --- These say whether the miss is over: it is served, or a driver call has failed. ---

  // Finds out what work has ended.
  virtual bool Poll() = 0;
  // Takes a free range, in any arena of the request's kind.
  virtual bool ReuseFree() = 0;
  // Grows up to `remap_above`, then moves free chunks, then grows up to `limit`.
  virtual bool Map(Bytes remap_above, Bytes limit) = 0;
  // Makes the stream wait for one pending range that fits, and takes it.
  virtual bool WaitForRange() = 0;

  // --- These say whether they changed anything. ---

  // Moves on to the first arena of that room, or to the next.
  virtual bool Enter(Room room) = 0;
  virtual bool NextArena() = 0;
  // Makes the stream wait for the oldest frees that it has not waited for.
  virtual bool WaitForOldest() = 0;
  // Releases free chunks that the arena cannot use, until at most `keep` bytes are held.
  enum class Trading { kLargeChunks, kAnyChunks };
  virtual bool Trade(Bytes keep, Trading trading) = 0;
  // Blocks until queued work has ended, unless there is nothing to gain.
  virtual bool WaitOnHost() = 0;
  // Asks the driver for the missing bytes, whatever it calls free.
  virtual bool AskDriver() = 0;
  // With a figure, keeps settled memory apart from each stream's frees, and polls that often.
  virtual void SetContended(std::optional<Bytes> bytes_per_poll) = 0;

  // --- Questions ---

  virtual MissFigures Figures() = 0;
  virtual Marks Decide() = 0;
  // Whether it would not fit even if every free chunk could be had.
  virtual bool Hopeless() = 0;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_POLICY_MISS_STEPS_H_
