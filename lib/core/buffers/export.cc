// An export never takes the backing's lock. Its holder may be waiting for the device, whose work
// may in turn be waiting for the importer.

#include "lib/core/allocator/core.h"
#include "lib/core/base/status.h"
#include "lib/core/buffers/wire.h"
#include "unfrag/sharing.h"

namespace unfrag {
namespace internal {
namespace {

absl::Status SendChunks(const Driver& driver, Range slots, const WireHeader& header, int socket) {
  std::vector<FileDescriptor> batch;
  for (Address slot = slots.begin; slot < slots.end;) {
    absl::StatusOr<FileDescriptor> exported = driver.Export(slot);
    if (!exported.ok()) {
      SendMessage(socket, header, {}).IgnoreError();
      return exported.status();
    }
    batch.push_back(*std::move(exported));
    slot += Bytes(header.chunk_bytes);
    if (batch.size() == kDescriptorsPerMessage || slot == slots.end)
      UNFRAG_TRY(SendMessage(socket, header, std::exchange(batch, {})));
  }
  return absl::OkStatus();
}

absl::Status ExportBlock(Core& core, Address address, int socket) {
  UNFRAG_TRY(core.CheckUsable());
  UNFRAG_ASSIGN(const SpanRecord block, core.heap().BeginExport(address));
  absl::StatusOr<FileDescriptor> begun = core.parts().leases.Lock()->Begin(address);
  if (!begun.ok()) {
    core.heap().EndExport(address);
    return begun.status();
  }
  // The block, and so its chunks, stay for as long as this lease.
  std::vector<FileDescriptor> lease;
  lease.push_back(*std::move(begun));

  const Bytes chunk_size = block.arena.chunk_size();
  const Range slots = block.range.Outer(chunk_size);
  const WireHeader header = {.chunk_bytes = chunk_size.count(),
                             .chunk_count = slots.size() / chunk_size,
                             .offset = (address - slots.begin).count(),
                             .bytes = block.requested};
  UNFRAG_TRY(SendMessage(socket, header, lease));
  return SendChunks(core.parts().driver, slots, header, socket);
}

}  // namespace
}  // namespace internal

absl::Status Export(Allocator& allocator, void* block, int socket) {
  return internal::ExportBlock(*internal::Core::Of(allocator), internal::Address(block), socket);
}

}  // namespace unfrag
