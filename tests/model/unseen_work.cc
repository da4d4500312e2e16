// Operations on other libraries' streams: one that the allocator is never told of, and those that
// it knows only by their handles.

#include "absl/algorithm/container.h"
#include "tests/model/runner.h"
#include "unfrag/sim.h"

namespace unfrag::model {

bool Runner::AttachForeign(const Operation& op) {
  StreamModel& stream = streams_[op.stream];
  if (stream.captured) return false;
  if (Succeeded(Call([&] { return allocator_->AttachForeignStream(stream.handle); })))
    stream.foreign = expects_unseen_work_ = spares_unseen_readers_ = true;
  return true;
}

// As FSDP2 does, the program orders only the block's own stream after this reader, and only when
// that stream next allocates.
bool Runner::UseUnseen(const Operation& op) {
  BlockModel* block = Freeable(op.block);
  if (!spares_unseen_readers_ || !MayTouch(block, unseen_)) return false;
  Read(*block, unseen_, block->extent.address);
  block->unseen_reads.push_back(device_.Record(unseen_.handle));
  return true;
}

// A trim that gives memory back waits for a reader that nothing is ordered after. The read is
// queued just after the free, since a free alone promises that reader nothing.
bool Runner::FreeAndTrim(const Operation& op) {
  const BlockModel* live = Freeable(op.block);
  if (capture_ || live == nullptr || !IsOrdinary(*live)) return false;
  BlockModel block = *live;
  if (!Free(op) || blocks_[op.block] != nullptr) return true;
  const auto is_mapped = [](const Page& page) {
    return unfrag_sim_physical_address(page.address) == page.physical;
  };
  if (!absl::c_all_of(block.extent.pages, is_mapped)) return true;
  Read(block, unseen_, block.extent.address);
  Trim({});
  if (absl::c_all_of(block.extent.pages, is_mapped)) device_.Drain();
  return true;
}

void Runner::PayUnseenDebts(StreamModel& stream) {
  if (!stream.captured && !IsBarred(stream))
    device_.Wait(stream.handle, std::exchange(stream.unseen_debts, {}));
}

}  // namespace unfrag::model
