// What an allocator can say about itself. Later releases add fields and enumerators at the end.

#ifndef UNFRAG_TELEMETRY_H_
#define UNFRAG_TELEMETRY_H_

#include <cstdint>
#include <string>
#include <vector>

#include "unfrag/types.h"

namespace unfrag {

// Physical handles for which each driver call succeeded.
struct DriverCounts {
  uint64_t create = 0;
  uint64_t map = 0;
  uint64_t access = 0;
  uint64_t unmap = 0;
  uint64_t release = 0;
};

// Counters: cheap to read.
struct Stats {
  uint64_t live_bytes = 0;  // As requested.
  uint64_t peak_live_bytes = 0;
  uint64_t live_blocks = 0;
  uint64_t physical_bytes = 0;
  uint64_t peak_physical_bytes = 0;
  uint64_t small_chunk_bytes = 0;  // The part of physical_bytes that is for blocks up to 1 MiB.
  uint64_t address_bytes = 0;      // Reserved address space.
  uint64_t stale_mappings = 0;     // Old addresses of moved chunks, not yet unmapped.
  uint64_t sleeping_bytes = 0;     // Blocks in sleeping pools. They do not count as live.
  uint64_t growable_bytes = 0;     // These three are parts of live_bytes.
  uint64_t dedicated_bytes = 0;
  uint64_t exported_bytes = 0;

  // Totals since the allocator was created.
  uint64_t allocations = 0;
  uint64_t misses = 0;        // Requests that no free range served at once.
  uint64_t failures = 0;      // Requests that ran out of memory.
  uint64_t stream_waits = 0;  // Requests that made a stream wait.
  uint64_t host_waits = 0;
  uint64_t grown_bytes = 0;
  uint64_t remapped_bytes = 0;
  uint64_t released_bytes = 0;
  DriverCounts driver;  // Host chunks count too.

  // Host memory. None of it is in physical_bytes.
  uint64_t overflow_bytes = 0;  // Held.
  uint64_t peak_overflow_bytes = 0;
  uint64_t overflow_live_bytes = 0;  // The part of live_bytes that is there, spilled or not.
  uint64_t overflowed_bytes = 0;     // All requests that were ever served there for lack of room.
  uint64_t spilled_bytes = 0;        // All that a framework ever copied there to make room.
  uint64_t spilled_live_bytes = 0;   // The part of that which is there now.
};

// Where the device's memory is. The seven parts add up to device_bytes.
struct Usage {
  uint64_t device_bytes = 0;

  uint64_t live_bytes = 0;       // In live blocks on the device, rounded to 512 bytes.
  uint64_t pending_bytes = 0;    // In free chunks that wait for queued work.
  uint64_t pinned_bytes = 0;     // Free, in pools that a graph or a registration pins.
  uint64_t stranded_bytes = 0;   // Free, in chunks that also hold a live block.
  uint64_t idle_bytes = 0;       // In free chunks that anyone may take.
  uint64_t others_bytes = 0;     // Held by other processes and libraries.
  uint64_t unclaimed_bytes = 0;  // Held by nobody.

  uint64_t capacity_bytes =
      0;  // The most this allocator could hold now, given budget and headroom.
  uint64_t largest_allocation_bytes = 0;
};

struct Block {
  void* address = nullptr;
  uint64_t bytes = 0;  // As requested.
  Stream stream = nullptr;
  PoolId pool = PoolId::kDefault;
  std::string tag;
  bool overflowed = false;  // It lies in host memory.
};

// Every address range and mapping at one moment.
struct Snapshot {
  enum class State { kLive, kFree, kPending, kUnmapped, kAsleep };
  struct Range {
    uint64_t address = 0;
    uint64_t bytes = 0;
    State state = State::kUnmapped;
    uint64_t requested_bytes = 0;  // If live or asleep.
    Stream stream = nullptr;       // If live, or pending on one stream.
    std::string tag;
  };
  struct Mapping {
    uint64_t address = 0;
    uint64_t chunk = 0;  // Stays the same when the chunk moves.
    bool stale = false;
  };
  // One address reservation. Its ranges tile it, in address order.
  struct Region {
    uint64_t address = 0;
    uint64_t bytes = 0;
    uint64_t chunk_bytes = 0;
    bool small_blocks = false;
    std::vector<Range> ranges;
    std::vector<Mapping> mappings;
    bool overflow = false;  // Its chunks are host memory.
  };
  struct Pool {
    PoolId id = PoolId::kDefault;
    std::string name;
    bool pinned = false;
    bool asleep = false;
    std::vector<Region> regions;
  };

  int device = 0;
  Stats stats;
  Usage usage;
  std::vector<Pool> pools;
};

// One entry of the history: something the program did, or something the allocator decided.
struct Event {
  enum class Kind {
    kAllocate,
    kFree,
    kUse,
    kStep,
    kGrow,     // New chunks were mapped at address.
    kRemap,    // Free chunks moved to address.
    kVacate,   // Free chunks left address, to be moved or released.
    kRelease,  // Chunks went back to the driver.
    kStreamWait,
    kHostWait,
    kOutOfMemory,
    kOverflow,  // The block that is allocated next at address lies in host memory.
    kTrim,      // The program asked to hold at most `bytes`.
    kSpill,     // A framework copied cold data to the host block at address.
  };
  uint64_t sequence = 0;
  Kind kind = Kind::kStep;
  uint64_t address = 0;
  uint64_t bytes = 0;
  Stream stream = nullptr;
  PoolId pool = PoolId::kDefault;
};

// JSON objects whose keys are the field names above. A snapshot also has "format" and "version".
std::string ToJson(const Stats& value);
std::string ToJson(const Usage& value);
std::string ToJson(const Snapshot& value);
std::string ToJson(const std::vector<Block>& blocks);
std::string ToJson(const std::vector<Event>& events);

}  // namespace unfrag

#endif  // UNFRAG_TELEMETRY_H_
