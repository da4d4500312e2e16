#include "mover.h"

#include <c10/core/impl/COW.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <utility>

namespace unfrag::torch_adapter {
namespace {

// A program can still reach a cold tensor, through grad_fn or a weak reference, and `.data` writes
// to it without a new version. But every write first asks the storage for a mutable pointer, which
// ends copy-on-write. So copy-on-write with no second owner serves as a dirty bit. Newer releases
// of PyTorch offer that trigger by itself.
template <typename Storage>
void WatchForWrites(Storage& storage) {
  if constexpr (requires { storage.has_materializer(); }) {
    storage.set_materializer([](c10::StorageImpl*) {});
  } else {
    c10::impl::cow::lazy_clone_storage(storage);
  }
}

template <typename Storage>
bool IsWatched(Storage& storage) {
  if constexpr (requires { storage.has_materializer(); }) {
    return storage.has_materializer();
  } else {
    return c10::impl::cow::is_cow_data_ptr(storage.data_ptr());
  }
}

void StopWatching(c10::StorageImpl& storage) { storage.mutable_data_ptr(); }

void* AddressOf(c10::StorageImpl& storage) { return storage._mutable_data_ptr_no_checks().get(); }

// Returns the block as it was.
std::optional<Block> DetachTwin(Ledger& ledger, const void* address) {
  std::optional<Block> before;
  ledger.Update(address, [&](Block& block) {
    before = block;
    block.twin = {};
  });
  return before && before->twin.address != nullptr ? before : std::nullopt;
}

}  // namespace

bool Mover::Capturing() {
  if (heap_.Capturing()) return true;
  const std::vector<cudaStream_t> streams = device_.streams.All();
  return std::any_of(streams.begin(), streams.end(), IsCapturing);
}

std::optional<Block> Mover::MovableBlock(const Activation& activation, const Claim& claim) {
  if (!claim) return std::nullopt;
  c10::StorageImpl& storage = claim.storage();
  const bool plain = !IsWatched(storage) && storage._mutable_data_ptr_no_checks().get_deleter() ==
                                                caching::get()->raw_deleter();
  if (!plain && !activation.copied) return std::nullopt;
  std::optional<Block> block = heap_.ledger().Find(AddressOf(storage));
  if (!block || block->fixed || block->source != Source::kCore || block->pool != kNoPool ||
      block->external_stream || block->ipc_token != 0 ||
      IsOnHost(device_.index, AddressOf(storage)) != activation.spilled) {
    return std::nullopt;
  }
  return block;
}

bool Mover::CanMove(const Activation& activation, const Node* running) {
  return MovableBlock(activation, Claim(activation, running)).has_value();
}

bool Mover::Start(Activation& activation, const Node* running) {
  const Claim claim(activation, running);
  const std::optional<Block> block = MovableBlock(activation, claim);
  if (!block) return false;
  const c10::cuda::CUDAGuard guard(device_.index);
  void* address = AddressOf(claim.storage());
  if (block->twin.address != nullptr) return false;  // An earlier Start failed half-way.
  Twin twin{.stream = CopyStream(/*to_host=*/!activation.spilled)};
  const unfrag_allocate_options options{.struct_size = sizeof options,
                                        .no_overflow = activation.spilled,
                                        .on_host = !activation.spilled};
  const unfrag_status status =
      unfrag_allocate(Core(device_.index), block->bytes, block->stream, &options, &twin.address);
  if (status == UNFRAG_OUT_OF_MEMORY) return false;
  Check(status);
  heap_.ledger().Update(address, [&](Block& found) { found.twin = twin; });
  if (!activation.spilled) Check(unfrag_begin_spill(Core(device_.index), twin.address));

  // Use counts do not show queued work. The program may count on autograd to keep a tensor alive
  // for any of its streams, so the copy comes after them all.
  CudaEvent event = MakeEvent();
  for (cudaStream_t stream : device_.streams.All()) {
    C10_CUDA_CHECK(cudaEventRecord(event.get(), stream));
    C10_CUDA_CHECK(cudaStreamWaitEvent(twin.stream, event.get(), 0));
  }
  C10_CUDA_CHECK(
      cudaMemcpyAsync(twin.address, address, block->bytes, cudaMemcpyDefault, twin.stream));
  C10_CUDA_CHECK(cudaEventRecord(event.get(), twin.stream));
  WatchForWrites(claim.storage());
  activation.copied = std::move(event);
  return true;
}

bool Mover::Finish(Activation& activation, const Node* running) {
  if (!activation.copied) return false;
  const Claim claim(activation, running);
  if (!MovableBlock(activation, claim) || !IsWatched(claim.storage())) {
    if (claim) DropTwin(activation, claim, Reuse::kMakeStreamWait);
    return false;
  }
  const c10::cuda::CUDAGuard guard(device_.index);
  for (cudaStream_t stream : device_.streams.All()) {
    C10_CUDA_CHECK(cudaStreamWaitEvent(stream, activation.copied.get(), 0));
  }
  activation.copied.reset();
  c10::StorageImpl& storage = claim.storage();
  StopWatching(storage);
  std::optional<Block> block = DetachTwin(heap_.ledger(), AddressOf(storage));
  if (!block) return false;

  void* twin = std::exchange(block->twin, {}).address;
  block->spilled = activation.spilled = !activation.spilled;
  storage.set_data_ptr({twin, twin, caching::get()->raw_deleter(), storage.device()}).clear();
  heap_.Enter(device_, twin, *std::move(block));
  return true;
}

void Mover::Cancel(Activation& activation, Reuse reuse) {
  if (!activation.copied) return;
  const Claim claim(activation, nullptr);
  if (claim || (activation.spilled && claim.alive())) DropTwin(activation, claim, reuse);
}

void Mover::DropTwin(Activation& activation, const Claim& claim, Reuse reuse) {
  const CudaEvent copied = std::move(activation.copied);
  c10::StorageImpl& storage = claim.storage();
  if (claim) StopWatching(storage);
  const std::optional<Block> block = DetachTwin(heap_.ledger(), AddressOf(storage));
  if (!block) return;
  if (reuse == Reuse::kMakeStreamWait) {
    const c10::cuda::CUDAGuard guard(device_.index);
    C10_CUDA_CHECK(cudaStreamWaitEvent(block->stream, copied.get(), 0));
  }
  heap_.FreeTwin(AddressOf(storage), *block, /*copy_pending=*/reuse == Reuse::kOnceCopied);
}

// One from PyTorch's pool would be shared with the program, and would change which it gets next.
cudaStream_t Mover::CopyStream(bool to_host) {
  cudaStream_t& stream = to_host ? to_host_ : to_device_;
  if (stream == nullptr) C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

}  // namespace unfrag::torch_adapter
