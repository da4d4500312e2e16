#include <fcntl.h>
#include <poll.h>

#include "lib/allocator/core.h"
#include "lib/base/status.h"
#include "lib/buffers/wire.h"
#include "unfrag/sharing.h"

namespace unfrag {
namespace internal {
namespace {

// The exports that have not ended. Each importer holds the other end of a pipe, and so hangs up
// even if it dies.
class Leases final : public ExportWatcher {
 public:
  void Add(FileDescriptor pipe, Address block) { leases_.push_back({std::move(pipe), block}); }
  bool empty() const override { return leases_.empty(); }

  std::vector<Address> TakeEnded() override {
    std::vector<pollfd> pipes;
    for (const Lease& lease : leases_) pipes.push_back({.fd = lease.pipe.get()});
    std::vector<Address> ended;
    if (pipes.empty() || poll(pipes.data(), pipes.size(), 0) <= 0) return ended;
    for (size_t i = pipes.size(); i-- > 0;) {
      if ((pipes[i].revents & POLLHUP) == 0) continue;
      ended.push_back(leases_[i].block);
      leases_.erase(leases_.begin() + static_cast<ptrdiff_t>(i));
    }
    return ended;
  }

 private:
  struct Lease {
    FileDescriptor pipe;
    Address block;
  };
  std::vector<Lease> leases_;
};

struct Outgoing {
  WireHeader header;
  std::vector<Handle> handles;
  // The block, and so its handles, stay until every copy of this is closed.
  std::vector<FileDescriptor> lease;
};

absl::StatusOr<Outgoing> BeginExport(Core& core, Address address) {
  int ends[2] = {-1, -1};
  if (pipe2(ends, O_CLOEXEC) != 0)
    return SystemError(absl::StatusCode::kResourceExhausted, "cannot export the block");
  FileDescriptor our_end(ends[0]);
  Outgoing outgoing;
  outgoing.lease.emplace_back(ends[1]);

  const auto backing = core.backing();
  if (!backing->exportable())
    return absl::UnimplementedError("this device cannot share memory with other processes");
  UNFRAG_ASSIGN(const BlockState block, core.heap().BeginExport(address));
  backing->exports<Leases>().Add(std::move(our_end), address);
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
