#include "lib/allocator/deallocation.h"

#include <algorithm>

#include "lib/allocator/upkeep.h"
#include "lib/base/status.h"

namespace unfrag::internal {
namespace {

StreamList RawUsersOf(const Books& books, const Span* block) {
  const BlockNotes* notes = books.FindNotes(block);
  return notes != nullptr ? notes->raw_users : StreamList();
}

// Marks the block, so that a second free is refused while this one is at the driver.
absl::StatusOr<Span*> BeginFree(Engine& engine, Address address) {
  const Guard hot(engine.hot);
  UNFRAG_ASSIGN(Span* const block, engine.books.FindBlock(address));
  if (block->Has(Span::kGrowable))
    return absl::InvalidArgumentError("a growable buffer is freed by resizing or destroying it");
  block->flags |= Span::kFreed;
  return block;
}

absl::Status EndFree(Engine& engine, Span* block, const absl::StatusOr<Pending>& pending) {
  if (pending.ok()) {
    FinishBlock(engine, block, *pending);
  } else {
    const Guard hot(engine.hot);
    block->flags &= ~Span::kFreed;
  }
  return pending.status();
}

absl::StatusOr<Pending> StampAfterDeviceWait(Engine& engine, const Span* block) {
  {
    const Guard slow(engine.slow);
    UNFRAG_TRY(WaitForDevice(engine));
  }
  const StreamHold no_stream;
  return StampBlock(engine, block, &no_stream);
}

}  // namespace

absl::Status RecordBlockUse(Engine& engine, Address address, StreamHold& user) {
  const Guard hot(engine.hot);
  UNFRAG_ASSIGN(Span* const block, engine.books.FindBlock(address));
  if (user.id() == block->pending.owner) return absl::OkStatus();
  block->pending.streams |= StreamSet(user.id());
  block->pending.owner_ready = false;
  if (!block->Has(Span::kAsleep)) engine.books.Note(Event::Kind::kUse, *block, user.id());
  if (!user.raw()) return absl::OkStatus();
  StreamList& users = engine.books.NotesOf(block).raw_users;
  if (std::find(users.begin(), users.end(), user.id()) == users.end()) {
    users.push_back(user.id());
    user.HandOn();
  }
  return absl::OkStatus();
}

absl::Status FreeBlock(Engine& engine, Address address) {
  UNFRAG_ASSIGN(Span* const block, BeginFree(engine, address));
  const bool streamless = block->pending.owner == StreamId::kNone;
  return EndFree(engine, block,
                 streamless ? StampAfterDeviceWait(engine, block) : StampBlock(engine, block));
}

absl::Status FreeBlockOn(Engine& engine, Address address, Stream stream) {
  UNFRAG_ASSIGN(const StreamHold successor, StreamHold::Of(engine, stream));
  UNFRAG_ASSIGN(Span* const block, BeginFree(engine, address));
  return EndFree(engine, block, StampBlock(engine, block, &successor));
}

absl::Status FreeBlockSync(Engine& engine, Address address) {
  UNFRAG_ASSIGN(Span* const block, BeginFree(engine, address));
  return EndFree(engine, block, StampAfterDeviceWait(engine, block));
}

absl::StatusOr<Pending> StampBlock(Engine& engine, const Span* block, const StreamHold* successor) {
  Pending pending;
  StreamList raw;
  {
    const Guard hot(engine.hot);
    if (block->Has(Span::kAsleep)) return Pending();
    pending = block->pending;
    raw = RawUsersOf(engine.books, block);
    if (successor == nullptr && block->Has(Span::kRawOwner)) raw.push_back(pending.owner);
  }
  if (successor != nullptr) {
    const bool sole_user = pending.owner_ready;
    if (sole_user && successor->id() == StreamId::kNone) return Pending();
    if (sole_user) pending.streams = {};
    pending.streams |= StreamSet(successor->id());
    pending.owner = successor->id();
    if (successor->raw()) raw.push_back(successor->id());
  }
  std::sort(raw.begin(), raw.end());
  raw.erase(std::unique(raw.begin(), raw.end()), raw.end());
  UNFRAG_ASSIGN(pending.tick, engine.streams.Stamp(raw));
  return pending;
}

void FinishBlock(Engine& engine, Span* block, const Pending& pending) {
  StreamList held;
  Chores chores;
  {
    const Guard hot(engine.hot);
    Books& books = engine.books;
    held = RawUsersOf(books, block);
    if (block->Has(Span::kRawOwner)) held.push_back(block->pending.owner);
    if (block->Has(Span::kAsleep)) {
      block->pending = {};  // Falling asleep waited for the device.
    } else {
      const bool handed_over =
          pending.owner != block->pending.owner && pending.owner != StreamId::kNone;
      if (handed_over) books.Note(Event::Kind::kUse, *block, pending.owner);
      block->pending = pending;
    }
    if (const BlockNotes* notes = books.FindNotes(block); notes != nullptr && notes->exports > 0) {
      books.NotesOf(block).awaits_exports = true;
    } else {
      books.Discharge(block);
    }
    chores = books.tidy_timer.TakeChores();
  }
  for (const StreamId stream : held) engine.streams.Drop(stream);
  if (chores.any()) DoChores(engine, chores);
}

}  // namespace unfrag::internal
