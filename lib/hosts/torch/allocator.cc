#include "allocator.h"

#include <c10/util/ScopeExit.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>

#include "checkpoint.h"
#include "ipc.h"
#include "settings.h"
#include "spiller.h"

namespace unfrag::torch_adapter {
namespace {

void MakeCurrent(caching::CUDAAllocator& allocator) {
  caching::allocator.store(&allocator);
  // The one that torch.accelerator asks. A priority below the stock allocator's would be ignored.
  c10::SetAllocator(c10::kCUDA, &allocator, /*priority=*/UINT8_MAX);
}

}  // namespace

void Allocator::Install(bool optional) {
  if (installed_ == nullptr || caching::get() != installed_) {
    CUDAAllocator& stock = *caching::get();
    TORCH_CHECK(stock.name() == "native", "PyTorch is set to use the allocator '", stock.name(),
                "', and a process can have only one");
    TORCH_CHECK(!stock.initialized(),
                "unfrag comes too late: PyTorch has already started CUDA. Install it before the "
                "first CUDA tensor");
    RefuseConflictingSettings();
    KeepNcclFromRegisteringGraphs();
    ExpandableSegments::Watch();
    installed_ = new Allocator(stock);
    MakeCurrent(*installed_);
  }
  installed_->optional_ &= optional;
}

void Allocator::init(int device_count) {
  if (initialized()) return stock_.init(device_count);
  {
    // PyTorch reads its settings now, and asserts that "backend:native" names the current one.
    MakeCurrent(stock_);
    const auto resume = c10::make_scope_exit([&] { MakeCurrent(*this); });
    stock_.init(device_count);
  }
  if (optional_ && !AllDevicesAreSupported(device_count)) {
    MakeCurrent(stock_);
    TORCH_WARN("unfrag is off for torch: a device lacks virtual memory management");
    return;
  }
  ExpandableSegments::Declare();
  heap_.Start(device_count);
  ForwardStockSegments();

  // Static tensors may be freed after the driver has gone.
  std::atexit([] { installed_->heap_.Close(); });
  pthread_atfork(nullptr, nullptr, [] {
    if (!installed_->heap_.closed()) installed_->heap_.sender().CloseAfterFork();
    installed_->heap_.Close();
  });
}

void Allocator::enable(bool value) {
  TORCH_CHECK(value, "unfrag cannot be switched off while running. Start with UNFRAG=off instead.");
}

// Asking for the current device is a call into the CUDA runtime, which one device makes needless.
CUDAStream Allocator::CurrentStream() const {
  return c10::cuda::getCurrentCUDAStream(heap_.devices().size() == 1 ? 0 : -1);
}

[[gnu::flatten]] c10::DataPtr Allocator::allocate(size_t bytes) {
  const CUDAStream stream = CurrentStream();
  void* address = bytes == 0 ? nullptr : heap_.Allocate(bytes, stream);
  return {address, address, &Delete, stream.device()};
}

void* Allocator::raw_alloc(size_t bytes) {
  return bytes == 0 ? nullptr : heap_.Allocate(bytes, CurrentStream());
}

void* Allocator::raw_alloc_with_stream(size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return nullptr;
  const CUDAStream current = CurrentStream();
  if (stream == current.stream()) return heap_.Allocate(bytes, current);
  return heap_.Allocate(bytes, c10::cuda::getStreamFromExternal(stream, current.device_index()));
}

void Allocator::Delete(void* address) {
  WarnOnFailure([&] { installed_->heap_.Free(address); });
}

void Allocator::recordStream(const c10::DataPtr& data, CUDAStream stream) {
  if (data.get() != nullptr) heap_.RecordUse(data.get(), stream);
}

void* Allocator::getBaseAllocation(void* address, size_t* bytes) {
  const std::optional<Block> block = heap_.ledger().Find(address);
  TORCH_CHECK(block, "invalid device pointer: ", address);
  if (block->source == Source::kStock) return stock_.getBaseAllocation(address, bytes);
  if (bytes != nullptr) *bytes = Rounded(block->bytes);
  return address;
}

void Allocator::copy_data(void* to, const void* from, size_t bytes) const {
  stock_.copy_data(to, from, bytes);
}

void Allocator::emptyCache(MempoolId_t pool) {
  // A MemPool's destructor names its pool, whose memory went back when it was released.
  if (heap_.closed() || pool != kNoPool) return;
  for (const auto& device : heap_.devices()) heap_.Trim(*device);
  heap_.stock_cache().Trim();
}

double Allocator::getMemoryFraction(DeviceIndex device) {
  return heap_.device(device).memory_fraction;
}

void Allocator::setMemoryFraction(double fraction, DeviceIndex device) {
  Device& target = heap_.device(device);
  stock_.setMemoryFraction(fraction, device);  // It checks the value, too.
  unfrag_usage usage{sizeof usage};
  Check(unfrag_get_usage(Core(device), &usage));
  target.footprint.Sample();
  const double budget = fraction * static_cast<double>(usage.device_bytes);
  Check(unfrag_set_budget(Core(device), static_cast<uint64_t>(budget)));
  target.memory_fraction = fraction;
}

void Allocator::cacheInfo(DeviceIndex device, size_t* largest) {
  uint64_t bytes = 0;
  Check(unfrag_largest_allocation(Core(device), &bytes));
  *largest = bytes;
}

void Allocator::createOrIncrefPool(DeviceIndex device, MempoolId_t pool,
                                   std::shared_ptr<CUDAAllocator> own_allocator) {
  if (own_allocator.get() == this) own_allocator = nullptr;
  mem_pools_.Retain(device, pool, std::move(own_allocator));
}

void Allocator::releasePool(DeviceIndex device, MempoolId_t pool) {
  if (!heap_.closed()) WarnOnFailure([&] { mem_pools_.Release(device, pool); });
}

int Allocator::getPoolUseCount(DeviceIndex device, MempoolId_t pool) {
  return heap_.device(device).pools.UseCount(pool);
}

// The core always lends a pool's free chunks, unless the pool is pinned.
void Allocator::setUseOnOOM(DeviceIndex device, MempoolId_t pool, bool lend) {
  if (!lend) return;
  const std::optional<Destination> destination = heap_.device(device).pools.Find(pool);
  if (destination && destination->source == Source::kStock) {
    TORCH_WARN_ONCE("unfrag: use_on_oom has no effect on a MemPool with its own allocator");
  }
}

void Allocator::setNoSplit(DeviceIndex device, MempoolId_t pool) {
  mem_pools_.SetNoSplit(device, pool);
}

void Allocator::beginAllocateToPool(DeviceIndex device, MempoolId_t pool, Pools::Filter filter) {
  mem_pools_.ExtendTo(device, pool);
  heap_.device(device).pools.BeginRouting(pool, std::move(filter));
  if (heap_.Capturing()) Spiller::AwaitMoves();
}

void Allocator::endAllocateToPool(DeviceIndex device, MempoolId_t pool) {
  Pools& pools = heap_.device(device).pools;
  if (pools.Capturing()) heap_.ledger().FixAll();  // The graph may have the address of any block.
  pools.EndRouting(pool);
}

bool Allocator::checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool,
                                         const std::unordered_set<void*>& expected) {
  const Ledger::Blocks live = heap_.ledger().InPool(device, pool);
  return live.size() == expected.size() &&
         std::all_of(live.begin(), live.end(),
                     [&](const auto& block) { return expected.contains(block.first); });
}

std::shared_ptr<caching::AllocatorState> Allocator::getCheckpointState(DeviceIndex device,
                                                                       MempoolId_t pool) {
  return TakeCheckpoint(heap_, device, pool);
}

caching::CheckpointDelta Allocator::setCheckpointPoolState(
    DeviceIndex /*device*/, std::shared_ptr<caching::AllocatorState> state) {
  TORCH_CHECK(state != nullptr, "unfrag: the checkpoint is missing");
  return RestoreCheckpoint(heap_, *state, &Delete);
}

void Allocator::enablePeerAccess(DeviceIndex device, DeviceIndex owner) {
  stock_.enablePeerAccess(device, owner);
  Check(unfrag_enable_peer_access(Core(owner), device));
}

// A plain copy between devices can fail on virtual memory (rule 35), but it is the only kind that
// can be captured.
cudaError_t Allocator::memcpyAsync(void* to, int to_device, const void* from, int from_device,
                                   size_t bytes, cudaStream_t stream, bool peer_access) {
  if (to_device == from_device || (peer_access && IsCapturing(stream))) {
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
  }
  return cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
}

std::shared_ptr<void> Allocator::getIpcDevPtr(std::string handle) {
  if (!IsOurHandle(handle)) return stock_.getIpcDevPtr(std::move(handle));
  return Receive(handle, c10::cuda::current_device());
}

}  // namespace unfrag::torch_adapter
