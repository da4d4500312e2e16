#include "lib/core/allocator/core.h"
#include "lib/core/allocator/leases.h"
#include "lib/core/base/status.h"
#include "lib/core/buffers/wire.h"
#include "unfrag/sharing.h"

namespace unfrag {
namespace internal {

// Another process's chunks, mapped side by side. Destroy it only when no work can reach them.
class ForeignChunks {
 public:
  ForeignChunks(Core& core, Bytes chunk_size, FileDescriptor lease)
      : core_(core),
        driver_(core.parts().driver),
        chunk_size_(chunk_size),
        lease_(std::move(lease)) {}
  ForeignChunks(const ForeignChunks&) = delete;
  ForeignChunks& operator=(const ForeignChunks&) = delete;

  ~ForeignChunks() {
    core_.imports()->Remove(mapped_);
    for (Address slot = mapped_.begin; slot < mapped_.end; slot += chunk_size_) {
      Retry([&] { return driver_.Unmap(Range::At(slot, chunk_size_)); }).IgnoreError();
    }
    if (!reservation_.empty()) Retry([&] { return driver_.Unreserve(reservation_); }).IgnoreError();
  }

  Address begin() const { return reservation_.begin; }

  absl::Status Reserve(uint64_t chunks) {
    UNFRAG_ASSIGN(reservation_,
                  driver_.Reserve(chunk_size_ * chunks, chunk_size_.LargestPowerOfTwoFactor()));
    mapped_ = {begin(), begin()};
    return absl::OkStatus();
  }

  absl::Status Append(const FileDescriptor& exported) {
    if (mapped_ == reservation_)
      return absl::InvalidArgumentError("the exporter sent more chunks than it announced");
    UNFRAG_ASSIGN(const Handle handle, driver_.Import(exported));
    absl::Status status = driver_.Map(Range::At(mapped_.end, chunk_size_), handle);
    if (status.ok()) mapped_.end += chunk_size_;
    // The mapping keeps the memory alive (rule 13).
    status.Update(Retry([&] { return driver_.Release(handle); }));
    return status;
  }

  absl::Status GrantAccess() const { return core_.imports()->Add(mapped_); }

 private:
  Core& core_;
  const Driver& driver_;
  const Bytes chunk_size_;
  const HeldLease lease_;
  Range reservation_;
  Range mapped_;
};

namespace {

absl::Status CheckHeader(const WireHeader& header) {
  const uint64_t most = kMaxBytes.count();
  if (header.chunk_bytes != 0 && header.chunk_count != 0 &&
      header.chunk_count <= most / header.chunk_bytes && header.offset < header.chunk_bytes &&
      header.bytes <= header.chunk_bytes * header.chunk_count - header.offset) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("the exported block does not lie within its chunks");
}

// Reads all of the export even after a failure, so that the socket is ready for the next one.
absl::Status ReceiveChunks(int socket, uint64_t count, ForeignChunks& chunks) {
  absl::Status status = chunks.Reserve(count);
  for (uint64_t received = 0; received < count;) {
    WireHeader repeated;
    UNFRAG_ASSIGN(const std::vector<FileDescriptor> batch, ReceiveMessage(socket, repeated));
    received += batch.size();
    for (const FileDescriptor& exported : batch) {
      if (status.ok()) status = chunks.Append(exported);
    }
  }
  return status.ok() ? chunks.GrantAccess() : status;
}

}  // namespace
}  // namespace internal

struct ImportedBlock::State {
  std::shared_ptr<internal::Core> core;
  std::shared_ptr<internal::ForeignChunks> chunks;
  internal::WireHeader header;
};

absl::StatusOr<std::unique_ptr<ImportedBlock>> ImportedBlock::Import(Allocator& allocator,
                                                                     int socket) {
  auto state = std::make_unique<State>();
  state->core = internal::Core::Of(allocator);
  UNFRAG_TRY(state->core->CheckUsable());
  UNFRAG_ASSIGN(std::vector<internal::FileDescriptor> lease, ReceiveMessage(socket, state->header));
  UNFRAG_TRY(internal::CheckHeader(state->header));
  state->chunks = std::make_shared<internal::ForeignChunks>(
      *state->core, internal::Bytes(state->header.chunk_bytes), std::move(lease.front()));
  UNFRAG_TRY(internal::ReceiveChunks(socket, state->header.chunk_count, *state->chunks));
  return std::unique_ptr<ImportedBlock>(new ImportedBlock(std::move(state)));
}

ImportedBlock::ImportedBlock(std::unique_ptr<State> state) : state_(std::move(state)) {}

ImportedBlock::~ImportedBlock() {
  if (state_->core->forked()) {
    internal::KeepForever(std::move(state_));
  } else {
    state_->core->backing()->DestroyWhenIdle(std::move(state_->chunks));
  }
}

void* ImportedBlock::data() const {
  return (state_->chunks->begin() + internal::Bytes(state_->header.offset)).pointer();
}

size_t ImportedBlock::size() const { return state_->header.bytes; }

}  // namespace unfrag
