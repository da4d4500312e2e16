#include "lib/core/allocator/core.h"
#include "lib/core/allocator/leases.h"
#include "lib/core/base/status.h"
#include "lib/core/buffers/wire.h"
#include "unfrag/sharing.h"

namespace unfrag {

using internal::Address;
using internal::Bytes;
using internal::FileDescriptor;
using internal::Range;
using internal::Retry;
using internal::WireHeader;

// Another process's chunks, mapped side by side. Destroy it only when no work can reach them.
struct ImportedBlock::State {
  ~State() {
    core->parts().imports.Lock()->Remove(mapped);
    for (Address slot = mapped.begin; slot < mapped.end; slot += chunk_size)
      Retry([&] { return driver.Unmap(Range::At(slot, chunk_size)); }).IgnoreError();
    if (!reservation.empty()) Retry([&] { return driver.Unreserve(reservation); }).IgnoreError();
  }

  // Reads all of the export even after a failure, so that the socket is ready for the next one.
  absl::Status Receive(int socket) {
    const absl::StatusOr<Range> reserved =
        driver.Reserve(chunk_size * header.chunk_count, chunk_size.LargestPowerOfTwoFactor());
    absl::Status status = reserved.status();
    reservation = reserved.value_or(Range());
    mapped = {reservation.begin, reservation.begin};
    for (uint64_t received = 0; received < header.chunk_count;) {
      WireHeader repeated;
      UNFRAG_ASSIGN(const std::vector<FileDescriptor> batch, ReceiveMessage(socket, repeated));
      received += batch.size();
      for (const FileDescriptor& exported : batch) {
        if (status.ok()) status = Append(exported);
      }
    }
    return status.ok() ? core->parts().imports.Lock()->Add(mapped) : status;
  }

  absl::Status Append(const FileDescriptor& exported) {
    if (mapped == reservation)
      return absl::InvalidArgumentError("the exporter sent more chunks than it announced");
    UNFRAG_ASSIGN(const internal::Handle handle, driver.Import(exported));
    absl::Status status = driver.Map(Range::At(mapped.end, chunk_size), handle);
    if (status.ok()) mapped.end += chunk_size;
    // The mapping keeps the memory alive (rule 13).
    status.Update(Retry([&] { return driver.Release(handle); }));
    return status;
  }

  const std::shared_ptr<internal::Core> core;
  const WireHeader header;
  const internal::HeldLease lease;
  const internal::Driver& driver = core->parts().driver;
  const Bytes chunk_size{header.chunk_bytes};
  Range reservation;
  Range mapped;
};

absl::StatusOr<std::unique_ptr<ImportedBlock>> ImportedBlock::Import(Allocator& allocator,
                                                                     int socket) {
  const std::shared_ptr<internal::Core>& core = internal::Core::Of(allocator);
  UNFRAG_TRY(core->CheckUsable());
  WireHeader header;
  UNFRAG_ASSIGN(std::vector<FileDescriptor> lease, ReceiveMessage(socket, header));
  if (header.chunk_bytes == 0 || header.chunk_count == 0 ||
      header.chunk_count > internal::kMaxBytes.count() / header.chunk_bytes ||
      header.offset >= header.chunk_bytes ||
      header.bytes > header.chunk_bytes * header.chunk_count - header.offset) {
    return absl::InvalidArgumentError("the exported block does not lie within its chunks");
  }
  std::unique_ptr<State> state(
      new State{core, header, internal::HeldLease(std::move(lease.front()))});
  UNFRAG_TRY(state->Receive(socket));
  return std::unique_ptr<ImportedBlock>(new ImportedBlock(std::move(state)));
}

ImportedBlock::ImportedBlock(std::unique_ptr<State> state) : state_(std::move(state)) {}

ImportedBlock::~ImportedBlock() {
  const std::shared_ptr<internal::Core> core = state_->core;
  if (core->forked()) {
    internal::KeepForever(std::move(state_));
  } else {
    core->backing()->DestroyWhenIdle(std::move(state_));
  }
}

void* ImportedBlock::data() const {
  return (state_->mapped.begin + Bytes(state_->header.offset)).pointer();
}

size_t ImportedBlock::size() const { return state_->header.bytes; }

}  // namespace unfrag
