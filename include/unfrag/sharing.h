#ifndef UNFRAG_SHARING_H_
#define UNFRAG_SHARING_H_

#include <cstddef>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "unfrag/allocator.h"

namespace unfrag {

// A block for NCCL, RDMA or another process: one new physical handle at the recommended
// granularity, whose pages never move and serve no other block. It starts as zeros, counts
// against the budget, and is freed like any block.
absl::StatusOr<void*> AllocateDedicated(Allocator& allocator, size_t bytes, Stream stream = nullptr,
                                        const char* tag = nullptr);

// Sends a live block over a connected Unix socket, to be received by ImportedBlock::Import.
// The importer sees the whole chunks that the block touches: use AllocateDedicated to show nothing
// else. The export lasts until the importer destroys its ImportedBlock or dies. The block may be
// freed meanwhile; its memory is held until then. Ordering work between the two processes is up to
// the caller.
//
// It waits for the importer to read if the socket is full, or if this user has as many descriptors
// in flight as RLIMIT_NOFILE allows. A block takes one for each chunk. SO_SNDTIMEO bounds each
// wait. After a timeout, close the socket: it may hold part of a block.
absl::Status Export(Allocator& allocator, void* block, int socket);

// Another process's block, mapped into this one. It does not count against this budget.
class ImportedBlock {
 public:
  // Waits for a block on `socket`, and maps it for the allocator's device and for that device's
  // present and future peers. SO_RCVTIMEO bounds each wait.
  static absl::StatusOr<std::unique_ptr<ImportedBlock>> Import(Allocator& allocator, int socket);
  // Waits for the whole device, unmaps, and so ends the export.
  ~ImportedBlock();
  ImportedBlock(const ImportedBlock&) = delete;
  ImportedBlock& operator=(const ImportedBlock&) = delete;

  void* data() const;
  size_t size() const;

 private:
  struct State;
  explicit ImportedBlock(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace unfrag

#endif  // UNFRAG_SHARING_H_
