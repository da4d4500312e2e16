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
  bool Overlaps(const Extent& other) const {
    return address < other.address + other.bytes && other.address < address + bytes;
  }

  uint64_t address = 0;
  uint64_t bytes = 0;
  std::vector<Page> pages;
};

struct StreamModel {
  CUstream handle = nullptr;
  bool blocking = true;
  bool attached = false;
  bool captured = false;
  uint64_t generation = 0;  // Goes up when the stream is detached or replaced.
  // Undeclared reads of memory that this stream freed. It waits for them before it writes again.
  std::vector<OwnedEvent> debts;
};

// A stream as it was when it met a block.
struct StreamUse {
  bool current() const { return stream != nullptr && stream->generation == generation; }
  bool Is(const StreamModel& other) const { return stream == &other && current(); }

  StreamModel* stream = nullptr;
  uint64_t generation = 0;
};

struct PoolModel {
  int& pins(Pin reason) { return reason == Pin::kAddresses ? address_pins : registrations; }
  bool MustBePinned() const { return address_pins + registrations + graphs > 0; }
  bool MayBePinned() const { return MustBePinned() || graphs_unsettled; }

  PoolId id = PoolId::kDefault;
  bool asleep = false;
  uint64_t bytes_to_wake = 0;  // At most.
  uint64_t host_bytes_to_wake = 0;
  int address_pins = 0;
  int registrations = 0;
  int graphs = 0;  // Those with memory from this pool, finished or not.
  // A destroyed graph lets go at some time before the next drain.
  bool graphs_unsettled = false;
  OwnedEvent last_replay;    // Graphs that share a pool take turns.
  std::vector<Extent> kept;  // Some of what was freed under the present pin.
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
  std::vector<StreamUse> users;
  OwnedEvent ready;  // After all writes, and all work of the owner.
  std::vector<OwnedEvent> undeclared_reads;
  std::vector<Mark> marks;
  uint64_t capture = 0;  // The number of the capture that allocated it.
  int exports = 0;
  bool overflowed = false;
  bool freed = false;  // And yet held, for its importers.
};

struct Model {
  // The fields of Stats that follow from the blocks.
  Stats CountBlocks() const;
  bool Overlaps(const Extent& extent) const;
  // Whether a page of `extent` is in use at another address or by another pool.
  bool Aliases(const Extent& extent, const PoolModel& pool) const;
  // The chunks under live blocks, and all of those in pools that may be pinned.
  uint64_t ImmovableBytes(const Snapshot& snapshot) const;
  const PoolModel* FindPool(PoolId id) const;
  // Forgets a block that is freed and not exported.
  void Retire(BlockModel& block);

  std::list<PoolModel> pools;
  std::list<BlockModel> blocks;
};

}  // namespace unfrag::model

#endif  // UNFRAG_TESTS_MODEL_MODEL_H_
