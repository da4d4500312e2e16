// The constants that trade memory against time.

#ifndef UNFRAG_LIB_CORE_POLICY_TUNING_H_
#define UNFRAG_LIB_CORE_POLICY_TUNING_H_

#include <cstddef>
#include <cstdint>

#include "lib/core/base/units.h"

namespace unfrag::internal {

// --- Arenas ---

// Blocks up to this size have an arena of their own, so that they pin no large chunk.
inline constexpr Bytes kLargestSmallBlock = MiB(1);
// How many spans of about the right size a hit looks at, and a miss.
inline constexpr int kQuickSearch = 4;
inline constexpr int kFullSearch = 256;
// Addresses are cheap, and moving chunks needs room to move them to. The default pool gets enough
// at once; other pools may be many, so they start small and double.
inline constexpr uint64_t kDevicesPerRegion = 4;
inline constexpr uint64_t kSmallRegionsPerDevice = 16;
inline constexpr uint64_t kLeastChunksPerRegion = 16;
// But chunks do not move in a pinned pool, whose free ranges join only within a region. It gets one
// as large as the device, until the allocator has reserved this much in all.
inline constexpr Bytes kPlentyOfAddresses = MiB(8 << 20);

// --- Chunk sizes ---

// Each gap between live blocks strands about a chunk, and each chunk costs the same driver calls.
// Chunks are the smallest, or on a device of this size, twice that.
inline constexpr Bytes kSmallestChunk = MiB(2);
inline constexpr Bytes kLargeDevice = MiB(16 << 10);
// But not with a slack up to this: it remaps early, which leaves about twice as many gaps.
inline constexpr double kLittleSlack = 0.05;

// A job that trims in every step pays for its chunks again each time, so it regrows in chunks
// this many times as large.
inline constexpr uint64_t kChunksPerRegrowthChunk = 16;
// A trim that releases less than this is not counted.
inline constexpr Bytes kLeastTrim = MiB(32);
// A job counts as such after this many trims in a row, each of which released at least this part of
// all that was freed since the one before.
inline constexpr int kTrimsOfAHabit = 3;
inline constexpr uint64_t kFreedPerReleased = 1024;
// It may regrow what a trim has released, and once more for each further trim, up to this many
// times.
inline constexpr int kMostRegrowthFactor = 4;
// Ordinary chunks strand less. So the last of the room is left to them: one for each this much.
inline constexpr Bytes kRoomPerOrdinaryChunk = MiB(32);

// --- Streams ---

// Streams compete for memory once a miss finds that others hold this part of the peak, freed and
// not yet settled. Less is what streams that take turns leave behind.
inline constexpr uint64_t kContendedParts = 200;
// While they do, they are polled each time this part of the peak has been freed,
// or this much if that is more.
inline constexpr uint64_t kPollsPerPeak = 50;
inline constexpr Bytes kLeastBytesPerPoll = MiB(64);

// A poll asks the driver about every stream. With more than this many, one that did not spare
// growth is not repeated until the footprint has grown by this part.
inline constexpr size_t kMostStreamsPolledAlways = 32;
inline constexpr uint64_t kUnpolledParts = 16;

// --- Footprint ---

// A fraction of a small peak is worth neither a remap nor a wait.
inline constexpr Bytes kLeastPeakForSlack = MiB(512);
inline constexpr Bytes kLeastWaitSlack = MiB(64);
// Libraries allocate for themselves in mid-job, as cuBLAS does to load a kernel. Free chunks leave
// them this much of the device, or this part of a small one.
inline constexpr Bytes kReserve = MiB(128);
inline constexpr uint64_t kLeastReservesPerDevice = 32;
// Maintenance watches the reserve once fewer than this many more would fit.
inline constexpr uint64_t kReservesWatched = 8;

// --- Overflow ---

// Free host chunks go back once this many times the device's size has been freed with no overflow:
// some tens of steps. It doubles whenever overflow returns after that.
inline constexpr uint64_t kFirstOverflowPatience = 32;
inline constexpr uint64_t kMostOverflowPatience = 1024;

// --- Planning ---

// A plan looks at this many holes and donors, and at more only if those will not do.
inline constexpr size_t kSpansPerPlan = 256;
// After hits have spoilt this many plans in a row, they wait for the miss to end.
inline constexpr int kMostConflicts = 2;
// While other threads free blocks, a miss waits on the host this many times at most.
inline constexpr int kMostHostWaits = 5;

// --- Maintenance ---

// It takes driver calls, each of which costs dozens of hits. So it waits for this many frees, of
// this many bytes; or, while there may be memory to give back, for a chunk's worth.
inline constexpr uint64_t kFreesPerMaintenance = 2048;
inline constexpr Bytes kBytesPerMaintenance = MiB(256);
inline constexpr Bytes kBytesPerEagerMaintenance = MiB(2);
// Blocks with several users are fenced sooner, as a late fence would cover later work too.
inline constexpr Bytes kSharedBytesPerFence = MiB(256);
// Aliases save driver calls when they are revived, but every plan looks through them. There may be
// one for each chunk, and this many more.
inline constexpr size_t kAliasesAlwaysKept = 1024;
// With this many times as many that cannot be unmapped yet, chunks stop moving.
inline constexpr size_t kStuckAliasFactor = 8;

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_POLICY_TUNING_H_
