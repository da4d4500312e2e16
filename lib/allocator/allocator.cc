// The public class: the two hot paths, and the way in to everything else.

#include "unfrag/allocator.h"

#include "lib/allocator/allocation.h"
#include "lib/allocator/capture.h"
#include "lib/allocator/census.h"
#include "lib/allocator/deallocation.h"
#include "lib/allocator/engine.h"
#include "lib/allocator/upkeep.h"
#include "lib/base/status.h"

namespace unfrag {
namespace internal {
namespace {

// A plain request on an attached stream, which a free range can serve. Null for any other.
[[gnu::flatten]] void* AllocateWarm(Engine& engine, size_t bytes, Stream stream,
                                    const AllocateOptions& options) {
  const bool plain = bytes - 1 < kMaxBytes.count() && options.pool == PoolId::kDefault &&
                     options.alignment == kBlockStep.count() && options.tag == nullptr;
  if (!plain || engine.process.forked()) [[unlikely]]
    return nullptr;
  const Bytes size = Bytes(bytes).RoundUp(kBlockStep);

  const Guard hot(engine.hot);
  Books& books = engine.books;
  const StreamId id = books.AttachedId(stream);
  if (id == StreamId::kNone || books.capturing) [[unlikely]]
    return nullptr;
  Arena& arena = books.default_pool().ArenaFor(size);
  Span* span = arena.Hit(size, kBlockStep, id);
  if (span == nullptr) [[unlikely]]
    return nullptr;
  books.Admit(span, arena, bytes, id, /*flags=*/0);
  return span->address.pointer();
}

// A plain block whose streams are all attached, freed on its own stream. False for any other.
[[gnu::flatten]] bool FreeWarm(Engine& engine, void* block, std::optional<Stream> stream) {
  // In a forked child there is nothing to free: the memory is the parent's.
  if (block == nullptr || engine.process.forked()) [[unlikely]]
    return true;
  Chores chores;
  {
    const Guard hot(engine.hot);
    const auto owner = stream ? std::optional(engine.books.AttachedId(*stream)) : std::nullopt;
    if (!engine.books.FreePlain(Address(block), engine.streams.now(), owner)) [[unlikely]]
      return false;
    chores = engine.books.tidy_timer.TakeChores();
  }
  if (chores.any()) [[unlikely]]
    DoChores(engine, chores);
  return true;
}

StreamId AttachedId(Engine& engine, Stream stream) {
  const Guard hot(engine.hot);
  return engine.books.AttachedId(stream);
}

// Runs `change` on a pool that the host made.
template <typename Change>
absl::Status ChangePool(Engine& engine, PoolId id, Change change) {
  UNFRAG_TRY(engine.CheckUsable());
  if (id == PoolId::kDefault)
    return absl::InvalidArgumentError("the default pool cannot be released or pinned");
  const Guard slow(engine.slow);
  const Guard hot(engine.hot);
  UNFRAG_ASSIGN(Pool* const pool, engine.books.FindGeneralPool(id));
  return change(*pool);
}

int& PinsOf(Pool& pool, Pin reason) {
  return reason == Pin::kAddresses ? pool.address_pins : pool.registrations;
}

// Runs `look` on books that are up to date.
template <typename Look>
auto Inspect(Engine& engine, Look look) -> decltype(look(engine)) {
  UNFRAG_TRY(engine.CheckUsable());
  const Guard slow(engine.slow);
  UNFRAG_TRY(CatchUp(engine, StreamId::kNone, Settling::kByRule).status());
  return look(engine);
}

// Runs `use` on the books. A forked child must not touch their lock, and gets an empty answer.
template <typename Use>
auto WithBooks(Engine& engine, Use use) -> decltype(use(std::declval<Books&>())) {
  if (engine.process.forked()) return decltype(use(std::declval<Books&>()))();
  const Guard hot(engine.hot);
  return use(engine.books);
}

}  // namespace
}  // namespace internal

using internal::Address;
using internal::Books;
using internal::Bytes;
using internal::Engine;
using internal::Guard;
using internal::Pool;
using internal::StreamId;

absl::StatusOr<std::unique_ptr<Allocator>> Allocator::Create(const Options& options) {
  UNFRAG_ASSIGN(std::shared_ptr<Engine> engine, Engine::Create(options));
  return std::unique_ptr<Allocator>(new Allocator(std::move(engine)));
}

Allocator::Allocator(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

Allocator::~Allocator() { Engine::Close(std::move(engine_)); }

absl::StatusOr<void*> Allocator::Allocate(size_t bytes, Stream stream,
                                          const AllocateOptions& options) {
  if (void* block = internal::AllocateWarm(*engine_, bytes, stream, options)) [[likely]]
    return block;
  return AllocateBlock(*engine_, bytes, stream, options);
}

absl::Status Allocator::Free(void* block) {
  if (internal::FreeWarm(*engine_, block, std::nullopt)) [[likely]]
    return absl::OkStatus();
  return FreeBlock(*engine_, Address(block));
}

absl::Status Allocator::Free(void* block, Stream stream) {
  if (internal::FreeWarm(*engine_, block, stream)) [[likely]]
    return absl::OkStatus();
  return FreeBlockOn(*engine_, Address(block), stream);
}

absl::Status Allocator::RecordUse(void* block, Stream stream) {
  if (block == nullptr) return absl::OkStatus();
  UNFRAG_TRY(engine_->CheckUsable());
  UNFRAG_ASSIGN(internal::StreamHold user, internal::StreamHold::Of(*engine_, stream));
  return RecordBlockUse(*engine_, Address(block), user);
}

absl::StatusOr<void*> Allocator::AllocateSync(size_t bytes, const AllocateOptions& options) {
  return AllocateBlock(*engine_, bytes, std::nullopt, options);
}

absl::Status Allocator::FreeSync(void* block) {
  if (block == nullptr || engine_->process.forked()) return absl::OkStatus();
  return FreeBlockSync(*engine_, Address(block));
}

absl::Status Allocator::AttachStream(Stream stream) {
  Engine& engine = *engine_;
  UNFRAG_TRY(engine.CheckUsable());
  if (internal::AttachedId(engine, stream) != StreamId::kNone) return absl::OkStatus();
  const Guard slow(engine.slow);
  if (internal::AttachedId(engine, stream) != StreamId::kNone) return absl::OkStatus();
  UNFRAG_ASSIGN(const StreamId id, engine.streams.Attach(stream));
  const Guard hot(engine.hot);
  engine.books.SetAttachedId(stream, id);
  return absl::OkStatus();
}

absl::Status Allocator::DetachStream(Stream stream) {
  Engine& engine = *engine_;
  if (engine.process.forked()) return absl::OkStatus();
  const Guard slow(engine.slow);
  const StreamId id = internal::AttachedId(engine, stream);
  if (id == StreamId::kNone) return absl::InvalidArgumentError("the stream is not attached");
  for (const internal::Capture& capture : engine.captures) {
    if (capture.id == id)
      return absl::FailedPreconditionError("call EndCapture before DetachStream");
  }
  UNFRAG_TRY(engine.streams.Detach(id));
  const Guard hot(engine.hot);
  engine.books.SetAttachedId(stream, StreamId::kNone);
  return absl::OkStatus();
}

absl::StatusOr<PoolId> Allocator::CreatePool(const std::string& name) {
  Engine& engine = *engine_;
  UNFRAG_TRY(engine.CheckUsable());
  const Guard slow(engine.slow);
  const Guard hot(engine.hot);
  return engine.books.AddPool(name, Pool::Purpose::kGeneral, engine.large_kind).id;
}

absl::Status Allocator::ReleasePool(PoolId pool) {
  return internal::ChangePool(*engine_, pool, [](Pool& found) {
    if (found.captures > 0)
      return absl::FailedPreconditionError("call EndCapture before ReleasePool");
    found.released = true;
    found.address_pins = found.registrations = 0;
    return absl::OkStatus();
  });
}

absl::Status Allocator::PinPool(PoolId pool, Pin reason) {
  return internal::ChangePool(*engine_, pool, [&](Pool& found) {
    if (reason == Pin::kRegistration) UNFRAG_TRY(found.CheckAwake());
    ++internal::PinsOf(found, reason);
    return absl::OkStatus();
  });
}

absl::Status Allocator::UnpinPool(PoolId pool, Pin reason) {
  return internal::ChangePool(*engine_, pool, [&](Pool& found) {
    int& pins = internal::PinsOf(found, reason);
    if (pins == 0) return absl::FailedPreconditionError("the pool is not pinned for that reason");
    --pins;
    return absl::OkStatus();
  });
}

absl::Status Allocator::AllocateAt(void* address, size_t bytes, Stream stream, PoolId pool) {
  return AllocateBlockAt(*engine_, Address(address), bytes, stream, pool);
}

absl::Status Allocator::BeginCapture(Stream stream, PoolId pool) {
  UNFRAG_TRY(engine_->CheckUsable());
  const Guard slow(engine_->slow);
  return AnnounceCapture(*engine_, stream, pool);
}

absl::Status Allocator::EndCapture(Stream stream) {
  UNFRAG_TRY(engine_->CheckUsable());
  const Guard slow(engine_->slow);
  return AnnounceCaptureEnd(*engine_, stream);
}

absl::Status Allocator::Reserve(uint64_t bytes) { return ReserveAhead(*engine_, Bytes(bytes)); }

absl::Status Allocator::Trim(uint64_t keep_bytes) {
  UNFRAG_TRY(engine_->CheckUsable());
  const Guard slow(engine_->slow);
  return internal::Trim(*engine_, Bytes(keep_bytes));
}

absl::Status Allocator::SetBudget(uint64_t bytes) {
  Engine& engine = *engine_;
  UNFRAG_TRY(engine.CheckUsable());
  const Guard slow(engine.slow);
  if (engine.chunks.physical() > Bytes(bytes)) UNFRAG_TRY(internal::Trim(engine, Bytes(bytes)));
  engine.budget = Bytes(bytes);
  Decide(engine);
  return absl::OkStatus();
}

absl::Status Allocator::EnablePeerAccess(int peer_device) {
  UNFRAG_TRY(engine_->CheckUsable());
  const Guard slow(engine_->slow);
  return engine_->chunks.AddPeer(peer_device);
}

int Allocator::device() const { return engine_->options.device; }

Stats Allocator::GetStats() const {
  return engine_->process.forked() ? Stats() : ReadStats(*engine_);
}

void Allocator::ResetPeaks() {
  internal::WithBooks(*engine_, [&](Books& books) {
    books.counters.peak_live_bytes = books.counters.live_bytes;
    engine_->chunk_counters.Update(
        [](Stats& stats) { stats.peak_physical_bytes = stats.physical_bytes; });
  });
}

absl::StatusOr<Usage> Allocator::GetUsage() {
  return internal::Inspect(*engine_, internal::MeasureUsage);
}

absl::StatusOr<uint64_t> Allocator::LargestAllocation() {
  UNFRAG_ASSIGN(const Usage usage, GetUsage());
  return usage.largest_allocation_bytes;
}

absl::StatusOr<Block> Allocator::FindBlock(const void* block) const {
  UNFRAG_TRY(engine_->CheckUsable());
  const Guard hot(engine_->hot);
  UNFRAG_ASSIGN(const internal::Span* span, engine_->books.FindBlock(Address(block)));
  return engine_->books.Describe(*span);
}

std::vector<Block> Allocator::LargestBlocks(size_t count) const {
  return internal::WithBooks(*engine_, [&](Books& books) { return books.LargestBlocks(count); });
}

absl::StatusOr<Snapshot> Allocator::TakeSnapshot() {
  return internal::Inspect(*engine_, internal::MakeSnapshot);
}

absl::StatusOr<std::string> Allocator::Summary() {
  UNFRAG_ASSIGN(const internal::Situation situation,
                internal::Inspect(*engine_, internal::DescribeSituation));
  return Summarize(situation);
}

void Allocator::SetHistoryLimit(uint64_t events) {
  internal::WithBooks(*engine_, [&](Books& books) { books.journal.SetLimit(events); });
}

std::vector<Event> Allocator::History(uint64_t from_sequence) const {
  return internal::WithBooks(*engine_,
                             [&](Books& books) { return books.journal.Since(from_sequence); });
}

void Allocator::MarkStep() {
  internal::WithBooks(*engine_, [](Books& books) { books.Note(Event::Kind::kStep); });
}

absl::Status Allocator::Audit() {
  UNFRAG_TRY(engine_->CheckUsable());
  const Guard slow(engine_->slow);
  return AuditEngine(*engine_);
}

}  // namespace unfrag
