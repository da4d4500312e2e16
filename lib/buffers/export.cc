#include <fcntl.h>

#include "lib/allocator/engine.h"
#include "lib/base/status.h"
#include "lib/buffers/wire.h"
#include "unfrag/sharing.h"

namespace unfrag {
namespace internal {
namespace {

struct Outgoing {
  WireHeader header;
  std::vector<Handle> handles;
  // The block, and so its handles, stay until every copy of this is closed.
  std::vector<FileDescriptor> lease;
};

absl::StatusOr<Outgoing> BeginExport(Engine& engine, Address address) {
  int ends[2] = {-1, -1};
  if (pipe2(ends, O_CLOEXEC) != 0)
    return SystemError(absl::StatusCode::kResourceExhausted, "cannot export the block");
  Lease lease = {FileDescriptor(ends[0]), address};
  Outgoing outgoing;
  outgoing.lease.emplace_back(ends[1]);

  const Guard slow(engine.slow);
  const Guard hot(engine.hot);
  UNFRAG_ASSIGN(Span* const block, engine.books.FindBlock(address));
  if (!engine.chunks.exportable())
    return absl::UnimplementedError("this device cannot share memory with other processes");
  if (block->Has(Span::kGrowable))
    return absl::InvalidArgumentError("a growable buffer cannot be exported: its pages change");
  UNFRAG_TRY(engine.books.FindPool(block->live.arena->pool())->CheckAwake());

  const Bytes chunk_size = block->live.arena->chunk_size();
  const Range slots = block->range().Outer(chunk_size);
  std::vector<Chunk*> chunks;
  engine.chunks.table().ListHomes(slots, chunks);
  for (const Chunk* chunk : chunks) outgoing.handles.push_back(chunk->handle);
  outgoing.header = {.chunk_bytes = chunk_size.count(),
                     .chunk_count = chunks.size(),
                     .offset = (address - slots.begin).count(),
                     .bytes = block->live.requested};
  if (engine.books.NotesOf(block).exports++ == 0)
    engine.books.counters.exported_bytes += block->live.requested;
  engine.leases.push_back(std::move(lease));
  return outgoing;
}

absl::Status SendChunks(const Driver& driver, const Outgoing& outgoing, int socket) {
  std::vector<FileDescriptor> batch;
  for (const Handle& handle : outgoing.handles) {
    absl::StatusOr<FileDescriptor> exported = driver.Export(handle);
    if (!exported.ok()) {
      SendMessage(socket, outgoing.header, {}).IgnoreError();
      return exported.status();
    }
    batch.push_back(*std::move(exported));
    if (batch.size() == kDescriptorsPerMessage || &handle == &outgoing.handles.back()) {
      UNFRAG_TRY(SendMessage(socket, outgoing.header, std::exchange(batch, {})));
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace internal

absl::Status Export(Allocator& allocator, void* block, int socket) {
  internal::Engine& engine = *internal::Access::EngineOf(allocator);
  UNFRAG_TRY(engine.CheckUsable());
  UNFRAG_ASSIGN(const internal::Outgoing outgoing,
                internal::BeginExport(engine, internal::Address(block)));
  UNFRAG_TRY(SendMessage(socket, outgoing.header, outgoing.lease));
  return internal::SendChunks(*engine.driver, outgoing, socket);
}

}  // namespace unfrag
