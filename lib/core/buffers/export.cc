#include "lib/core/allocator/core.h"
#include "lib/core/allocator/leases.h"
#include "lib/core/base/status.h"
#include "lib/core/buffers/wire.h"
#include "unfrag/sharing.h"

namespace unfrag {
namespace internal {
namespace {

struct Outgoing {
  WireHeader header;
  std::vector<Handle> handles;
  // The block, and so its handles, stay for as long as this lease.
  std::vector<FileDescriptor> lease;
};

absl::StatusOr<Outgoing> BeginExport(Core& core, Address address) {
  const auto backing = core.backing();
  if (!backing->exportable())
    return absl::UnimplementedError("this device cannot share memory with other processes");
  UNFRAG_ASSIGN(const BlockState block, core.heap().BeginExport(address));
  absl::StatusOr<FileDescriptor> lease = core.parts().leases.Lock()->Begin(address);
  if (!lease.ok()) {
    core.heap().EndExport(address);
    return lease.status();
  }
  Outgoing outgoing;
  outgoing.lease.push_back(*std::move(lease));
  const Range slots = block.range.Outer(block.arena.chunk_size());
  outgoing.handles = backing->HandlesUnder(slots);
  outgoing.header = {.chunk_bytes = block.arena.chunk_size().count(),
                     .chunk_count = outgoing.handles.size(),
                     .offset = (address - slots.begin).count(),
                     .bytes = block.requested};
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
  internal::Core& core = *internal::Core::Of(allocator);
  UNFRAG_TRY(core.CheckUsable());
  UNFRAG_ASSIGN(const internal::Outgoing outgoing,
                internal::BeginExport(core, internal::Address(block)));
  UNFRAG_TRY(SendMessage(socket, outgoing.header, outgoing.lease));
  return internal::SendChunks(core.parts().driver, outgoing, socket);
}

}  // namespace unfrag
