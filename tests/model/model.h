// What a program knows about its own memory. It is recounted from scratch for each question, and
// knows nothing of how the allocator places, merges or moves.

#ifndef UNFRAG_TESTS_MODEL_MODEL_H_
#define UNFRAG_TESTS_MODEL_MODEL_H_

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "tests/model/device.h"
#include "tests/model/program.h"
#include "unfrag/growable_buffer.h"
#include "unfrag/sharing.h"

namespace unfrag::model {

// Addresses whose pages must stay as they are. Asleep, they have none.
struct Extent {
  void* pointer() const { return reinterpret_cast<void*>(address); }
  // The padding changes hands with a block.
  uint64_t padded_bytes() const { return (bytes + 511) / 512 * 512; }
  bool Overlaps(const Extent& other) const {
    return address < other.address + other.bytes && other.address < address + bytes;
  }
  // Physical ones, at whatever addresses.
  bool SharesBytes(const Extent& other) const;

  uint64_t address = 0;
  uint64_t bytes = 0;
  std::vector<Page> pages;
};

struct StreamModel {
  CUstream handle = nullptr;
  bool blocking = true;
  bool attached = false;
  bool foreign = false;  // The allocator knows it by its handle, whenever it is not attached.
  bool captured = false;
  uint64_t generation = 0;        // Goes up when the stream is detached or replaced.
  uint64_t first_generation = 0;  // Since it was last replaced.
  bool has_captured = false;      // Its memory then stays its own when it is detached.
  // Undeclared reads of memory that this stream freed. It waits for them before it writes again.
  std::vector<OwnedEvent> debts;
  // The same for readers that the allocator never sees. It waits before it allocates again.
  std::vector<OwnedEvent> unseen_debts;
};

// A stream as it was when it met a block.
struct StreamUse {
  friend bool operator==(const StreamUse&, const StreamUse&) = default;
  bool current() const { return stream != nullptr && stream->generation == generation; }
  // Whether the stream may get back what it had then, with no wait.
  bool inherits() const {
    return current() ||
           (stream != nullptr && stream->has_captured && generation >= stream->first_generation);
  }
  bool Is(const StreamModel& other) const { return stream == &other && current(); }

  StreamModel* stream = nullptr;
  uint64_t generation = 0;
};

// What the launches of a graph touch. It outlasts the graph, whose last launch may still run.
struct GraphModel {
  bool exists = true;
  bool launchable = true;  // Until the program has other uses for its memory.
  bool reads_ordinary_blocks = false;
  std::vector<Extent> written;  // In its pool.
  std::vector<OwnedEvent> predecessors;
  OwnedEvent last_launch;
};

// Free addresses of a pool for graphs, and the stream that they were left to.
struct Scratch {
  Extent extent;
  const StreamModel* heir = nullptr;
};

// An ordinary block that has been freed, and that a graph goes on reading.
struct Workspace {
  Extent extent;
  const StreamModel* heir = nullptr;
  std::shared_ptr<GraphModel> graph;
  uint64_t host_waits = 0;  // Up to its free. The next one may empty the cache.
};

struct PoolModel {
  int& pins(Pin reason) { return reason == Pin::kAddresses ? address_pins : registrations; }
  bool MustBePinned() const { return address_pins + registrations + graphs > 0; }
  bool MayBePinned() const { return MustBePinned() || graphs_unsettled; }
  // Whether a wait for the device is sure to unpin it.
  bool Departing() const { return released && captures == 0; }
  void ForgetKeptUnlessPinned() {
    if (!MustBePinned()) kept.clear();
  }

  PoolId id = PoolId::kDefault;
  bool for_graphs = false;
  bool released = false;
  bool asleep = false;
  uint64_t bytes_to_wake = 0;  // At most.
  uint64_t host_bytes_to_wake = 0;
  int address_pins = 0;
  int registrations = 0;
  int graphs = 0;    // Those with memory from this pool, finished or not.
  int captures = 0;  // The same, and those that allocated nothing.
  // A destroyed graph lets go at some time before the next drain.
  bool graphs_unsettled = false;
  OwnedEvent last_replay;    // Graphs that share a pool take turns.
  std::vector<Extent> kept;  // Some of what was freed under the present pin.
  std::vector<Scratch> scratch;
  bool used_outside_captures = false;
  // One of its graphs allocated nothing, so only the pool's release tells of that graph's end.
  bool stands_for_a_graph = false;
  std::unique_ptr<GrowableBuffer> buffer;
};

struct BlockModel {
  enum class Kind { kPlain, kStreamless, kDedicated, kGrowable, kCaptured };
  struct Mark {
    uint64_t offset;
    uint8_t value;
  };

  Extent extent;
  Kind kind = Kind::kPlain;
  PoolModel* pool = nullptr;
  StreamUse owner;
  bool owner_destroyed = false;  // While it was raw, so the free must name another stream.
  bool owner_foreign = false;
  std::vector<StreamUse> users;
  OwnedEvent ready;  // After all writes, and all work of the owner.
  std::vector<OwnedEvent> undeclared_reads;
  std::vector<OwnedEvent> unseen_reads;
  std::vector<std::shared_ptr<GraphModel>> graphs;  // That read it, if it is an ordinary block.
  std::vector<Mark> marks;
  uint64_t capture = 0;  // The number of the capture that allocated it.
  int exports = 0;
  bool overflowed = false;
  bool freed = false;  // And yet held, for its importers.
};

// The memory that a request may count on.
struct Reach {
  bool on_host = false;
  bool beside_reserve = false;
  bool waits = true;  // For destroyed graphs to let go.
};

struct Model {
  // The fields of Stats that follow from the blocks.
  Stats CountBlocks() const;
  bool Overlaps(const Extent& extent) const;
  // Whether a page of `extent` is in use at another address or by another pool.
  bool Aliases(const Extent& extent, const PoolModel& pool) const;
  // The chunks under live blocks, and all of those in pools that may be pinned.
  uint64_t ImmovableBytes(const Snapshot& snapshot, Reach reach) const;
  const PoolModel* FindPool(PoolId id) const;
  // Forgets a block that is freed and not exported.
  void Retire(BlockModel& block);

  std::list<PoolModel> pools;
  std::list<BlockModel> blocks;
  std::vector<Workspace> workspaces;
};

}  // namespace unfrag::model

#endif  // UNFRAG_TESTS_MODEL_MODEL_H_
