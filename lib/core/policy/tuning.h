// Every tuning constant. None of them bears on safety.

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

// A long job lets go of the heap's lock after this many spans, or arenas.
inline constexpr size_t kSpansPerSection = 128;
inline constexpr size_t kArenasPerSection = 64;

// --- Chunk sizes ---

// Each gap between live blocks strands about a chunk, and each chunk costs the same driver calls.
// So the largest size is for where it is this small a part of what the job has never needed,
inline constexpr uint64_t kLargeChunksToSpare = 4096;
// or where a job that trims, and so pays for its chunks again, has left this part of the device.
inline constexpr uint64_t kSparePartsAfterTrim = 4;
// A pool other than the default one gets them once it needs this many.
inline constexpr uint64_t kLargeChunksPerPool = 4;
// Elsewhere chunks are the smallest, or on a device of this size, twice that.
inline constexpr Bytes kSmallChunk = MiB(2);
inline constexpr Bytes kLargeDevice = MiB(16 << 10);
// But not with a slack up to this: it remaps early, which leaves about twice as many gaps.
inline constexpr double kLittleSlack = 0.05;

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

// With more than this many, the host waits on a full device in place of a stream.
inline constexpr size_t kMostStreamsToWaitFor = 256;

// --- Footprint ---

// A fraction of a small peak is worth neither a remap nor a wait.
inline constexpr Bytes kLeastPeakForSlack = MiB(512);
inline constexpr Bytes kLeastWaitSlack = MiB(64);
// After the driver has refused this often in one miss, it is asked for no new chunk.
inline constexpr int kMostRefusals = 4;

// --- Overflow ---

// Large blocks overflow rather than take the device's last bytes, which are for small blocks, page
// tables and other libraries: a fixed part, less on a tiny device, and a share of the capacity.
inline constexpr Bytes kFixedReserve = MiB(64);
inline constexpr uint64_t kLeastDevicesPerFixedReserve = 16;
inline constexpr uint64_t kReserveParts = 128;
// Free host chunks go back once this many times the device's size has been freed with no overflow:
// some tens of steps. It doubles whenever overflow returns after that.
inline constexpr uint64_t kFirstOverflowPatience = 32;
inline constexpr uint64_t kMostOverflowPatience = 1024;

// --- Planning ---

// Per slot, roughly in microseconds of driver time.
inline constexpr uint64_t kReviveCost = 1;
inline constexpr uint64_t kMapCost = 42;
inline constexpr uint64_t kUnmapCost = 30;
// A plan looks at this many holes and donors, and at more only if those will not do.
inline constexpr size_t kSpansPerPlan = 256;
// A fragile window fails if it needs one chunk in two places. Past a few, it is not worth trying.
inline constexpr int kFragileTries = 16;

// After hits have spoilt this many plans in a row, they wait for the next.
inline constexpr int kMostConflicts = 2;
// A miss that fails while other threads free blocks starts again, this many times at most.
inline constexpr int kMostRestarts = 4;

// --- Maintenance ---

// It takes driver calls, each of which costs dozens of hits. So it waits for this many frees, of
// this many bytes; or, while there may be memory to give back, for a chunk's worth.
inline constexpr uint64_t kFreesPerMaintenance = 2048;
inline constexpr Bytes kBytesPerMaintenance = MiB(256);
inline constexpr Bytes kBytesPerEagerMaintenance = MiB(2);
// Blocks with several users are fenced sooner, as a late fence would cover later work too.
inline constexpr Bytes kSharedBytesPerFence = MiB(256);
// Runs of chunks that return to their first mappings in one go.
inline constexpr size_t kMostRelocations = 512;
// Aliases save driver calls when they are revived, and cost only page-table entries. A placement
// cache lives on them, and may keep more.
inline constexpr size_t kAliasesPerChunk = 2;
inline constexpr size_t kAliasesAlwaysKept = 1024;
inline constexpr size_t kCachedAliasFactor = 4;

// --- The placement cache ---

inline constexpr uint64_t kFirstIterationLimit = 256;  // In requests.
inline constexpr uint64_t kLongestIteration = 1 << 17;
inline constexpr size_t kIterationsRemembered = 16;
// Each scratch block at the baseline is an iteration of its own. Below this length only remaps
// count: it grows while the host runs ahead, and it is quiet whatever the long iterations do.
inline constexpr uint64_t kShortIteration = 16;
// What an iteration that maps adds to the case for caching: more if it remaps much for its length.
// Best fit makes quicker hits, and light costs mostly end by themselves.
inline constexpr int kLightCost = 1;
inline constexpr int kHeavyCost = 4;
inline constexpr int kLeastEvidence = 3 * kHeavyCost;
inline constexpr int kEvidenceBackoff = 4;
inline constexpr int kMostEvidence = 1 << 13;
// Blocks that outlive an iteration displace others, and that takes some iterations to die down.
inline constexpr int kMostCostlyIterations = 48;
// Beyond this a request is not finding its old places, and looking at them all is slow.
inline constexpr size_t kMostPlacesPerRequest = 16;
// Mappings for large blocks are counted in this unit at least, as a layout that needs twice as many
// chunks of half the size is no likelier to settle.
inline constexpr Bytes kLeastMappingUnit = MiB(16);
// A mapping costs the driver about as much as the cache adds to this many hits, or as this many
// displaced blocks, each of which takes the path of a miss.
inline constexpr uint64_t kHitsPerMapping = 1024;
inline constexpr uint64_t kDisplacedPerMapping = 32;
// Of the capacity beyond the cached peak, one part in this many must stay in whole chunks.
inline constexpr uint64_t kCacheMarginParts = 6;

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_POLICY_TUNING_H_
