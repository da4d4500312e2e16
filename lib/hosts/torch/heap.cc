#include "heap.h"

#include <c10/core/impl/GPUTrace.h>

#include <algorithm>

#include "diagnosis.h"
#include "settings.h"
#include "spiller.h"

namespace unfrag::torch_adapter {
namespace {

unfrag_status AskCore(const Block& block, unfrag_pool pool, void** address) {
  unfrag_allocator* core = Core(block.device);
  if (block.source == Source::kDedicated) {
    return unfrag_allocate_dedicated(core, block.bytes, block.stream, nullptr, address);
  }
  // Any MemPool may yet be given to a graph, or registered with NCCL.
  const unfrag_allocate_options options{
      .struct_size = sizeof options, .pool = pool, .no_overflow = pool != UNFRAG_DEFAULT_POOL};
  return unfrag_allocate(core, block.bytes, block.stream, &options, address);
}

void Prepare(unfrag_allocator* core, Device& device) {
  Check(unfrag_expect_unseen_work(core));
  const auto evict = [](void* context, const unfrag_shortage* shortage) -> int32_t {
    Device& full = *static_cast<Device*>(context);
    bool freed = false;
    WarnOnFailure([&] { freed = full.heap.Relieve(full, *shortage); });
    return freed ? 1 : 0;
  };
  const unfrag_evictor evictor{sizeof evictor, &device, evict};
  uint64_t id = 0;
  Check(unfrag_add_evictor(core, &evictor, &id));
}

[[gnu::noinline]] void* AskSpiller(Device& device, size_t bytes, cudaStream_t stream) {
  void* address = nullptr;
  if (SizeClass(bytes) == kLarge)
    WarnOnFailure([&] { address = device.spiller->AllocateInGap(bytes, stream); });
  return address;
}

[[gnu::noinline]] void TellSpiller(Device& device, size_t bytes) {
  if (SizeClass(bytes) == kLarge) WarnOnFailure([&] { device.spiller->NoticeAllocation(); });
}

}  // namespace

Device::Device(DeviceIndex device, Heap& owner)
    : heap(owner),
      index(device),
      streams(device, [this](unfrag_allocator* core) { Prepare(core, *this); }),
      pools(device, streams),
      history(device, pools),
      footprint(device, pools, heap.ledger()),
      spiller(std::make_unique<Spiller>(*this)) {}

Device::~Device() = default;

Heap::Heap(caching::CUDAAllocator& stock)
    : stock_(stock),
      stock_cache_(stock, {.capturing = [this] { return Capturing(); },
                           .make_room = [this](DeviceIndex index,
                                               size_t bytes) { GiveBack(device(index), bytes); }}) {
}

void Heap::Start(int device_count) {
  ledger_.SetDeviceCount(device_count);
  for (auto index = static_cast<int>(devices_.size()); index < device_count; ++index) {
    devices_.push_back(std::make_unique<Device>(static_cast<DeviceIndex>(index), *this));
  }
}

Device& Heap::device(DeviceIndex index) {
  TORCH_CHECK(static_cast<size_t>(index) < devices_.size(), "Invalid device argument ", int{index},
              ": did you call init?");
  return *devices_[index];
}

bool Heap::Capturing() const {
  return std::any_of(devices_.begin(), devices_.end(),
                     [](const auto& device) { return device->pools.Capturing(); });
}

[[gnu::flatten]] void* Heap::Allocate(size_t bytes, CUDAStream stream) {
  Device& owner = device(stream.device_index());
  const cudaStream_t* handle = owner.streams.FindAttached(stream);
  if (handle == nullptr || !ThisThread::running() || owner.history.active() ||
      owner.pools.routing() || ExpandableSegments::switched_off() ||
      owner.watching_overflow.load(std::memory_order_relaxed)) [[unlikely]] {
    return AllocateUnusual(owner, bytes, stream);
  }
  owner.streams.NoticeCapture(*handle);
  void* address = nullptr;
  if (owner.spilling.load(std::memory_order_relaxed)) [[unlikely]]
    address = AskSpiller(owner, bytes, *handle);
  const uint64_t overflows = CountOverflows();
  const unfrag_status status =
      address != nullptr ? UNFRAG_OK
                         : unfrag_allocate(owner.streams.core(), bytes, *handle, nullptr, &address);
  if (status != UNFRAG_OK || CountOverflows() != overflows) [[unlikely]] {
    const Block block{.bytes = bytes, .stream = *handle, .device = owner.index};
    if (status != UNFRAG_OK) address = RetryOrFail(owner, block, UNFRAG_DEFAULT_POOL, status);
    address = WatchOverflow(owner, block, address);
  }
  ledger_.AddPlain(stream.device_index(), address, bytes, *handle);
  ReportToProfiler(owner.index, address, static_cast<int64_t>(Rounded(bytes)));
  if (owner.spilling.load(std::memory_order_relaxed)) [[unlikely]]
    TellSpiller(owner, bytes);
  return address;
}

[[gnu::noinline]] void* Heap::AllocateUnusual(Device& device, size_t bytes, CUDAStream stream) {
  ThisThread::Start(device.index);
  Block block{.bytes = bytes, .stream = stream.stream(), .device = device.index};
  block.external_stream = !device.streams.Notice(stream);
  if (block.external_stream) device.streams.FreeParked(block.stream);
  if (device.history.active()) {
    block.stack = device.history.GatherStack(RecordContext::STATE);
    device.history.CatchUp();
  }

  const Destination destination = device.pools.DestinationOf(block.stream);
  if (destination.id == kNoPool) device.streams.NoticeCapture(block.stream);
  block.pool = destination.id;
  block.source = destination.source;
  if (ExpandableSegments::switched_off() && block.source != Source::kStock) {
    TORCH_WARN_ONCE(
        "unfrag: while expandable_segments is False, tensors come from PyTorch's own allocator and "
        "are not defragmented. Those of a MemPool or a CUDA graph still come from unfrag, and "
        "cudaIpcGetMemHandle refuses them.");
    if (block.pool == kNoPool && !Capturing()) block.source = Source::kStock;
  }

  void* address = nullptr;
  const uint64_t overflows = CountOverflows();
  if (block.source == Source::kStock) {
    address = stock_cache_.Allocate(block);
  } else if (const unfrag_status status = AskCore(block, destination.core_pool, &address);
             status != UNFRAG_OK) {
    address = RetryOrFail(device, block, destination.core_pool, status);
  }
  if (block.source == Source::kCore &&
      (CountOverflows() != overflows || device.watching_overflow)) {
    address = WatchOverflow(device, block, address);
  }
  Enter(device, address, std::move(block));
  if (device.spilling) TellSpiller(device, bytes);
  return address;
}

// Returns the block to use in place of the one at `address`, which may have overflowed.
[[gnu::noinline]] void* Heap::WatchOverflow(Device& device, const Block& block, void* address) {
  unfrag_allocator* core = Core(device.index);
  if (IsOnHost(device.index, address) && Reclaim(device)) {
    Check(unfrag_free(core, address));
    if (const unfrag_status status = AskCore(block, UNFRAG_DEFAULT_POOL, &address);
        status != UNFRAG_OK) {
      address = RetryOrFail(device, block, UNFRAG_DEFAULT_POOL, status);
    }
  }
  unfrag_overflow_notice notice{sizeof notice};
  Check(unfrag_watch_overflow(core, address, &notice));
  device.watching_overflow = notice.watching != 0;
  if (notice.warning != nullptr) {
    TORCH_WARN(notice.warning);
  }
  return address;
}

[[gnu::noinline]] void* Heap::RetryOrFail(Device& device, const Block& block, unfrag_pool pool,
                                          unfrag_status status) {
  void* address = nullptr;
  if (status == UNFRAG_OUT_OF_MEMORY) {
    const std::string diagnosis = unfrag_last_error();
    if (!Reclaim(device)) FailForLackOfMemory(device, block, diagnosis);
    device.footprint.CountRetry();
    status = AskCore(block, pool, &address);
    if (status == UNFRAG_OUT_OF_MEMORY) FailForLackOfMemory(device, block, unfrag_last_error());
  }
  Check(status);
  return address;
}

bool Heap::Relieve(Device& device, const unfrag_shortage& shortage) {
  if (closed() || unfrag_overflow_cap(Core(device.index)) == 0) return false;
  return Reclaim(device) || device.spiller->Relieve(shortage);
}

// Frees what the core cannot know is garbage, and says whether there was any.
bool Heap::Reclaim(Device& device) {
  const auto held = [&] {
    return ledger_.AllocatedBytes(device.index) +
           stock_.getDeviceStats(device.index).reserved_bytes[kAll].current;
  };
  const size_t held_before = held();
  bool found = device.pools.EndAbandonedCaptures();
  auto& callbacks = *c10::FreeCudaMemoryCallbacksRegistry();
  for (const std::string& name : callbacks.Keys()) callbacks.Create(name)->Execute();
  if (!device.pools.Capturing()) found |= device.streams.FreeAllParked();
  stock_cache_.Trim();
  return found || held() < held_before;
}

void Heap::FailForLackOfMemory(Device& device, const Block& block, const std::string& diagnosis) {
  device.footprint.CountFailure();
  unfrag_usage usage{sizeof usage};
  unfrag_get_usage(Core(device.index), &usage);  // If this fails too, the figures stay zero.
  if (device.history.active()) {
    device.history.CatchUp(block.stack);
    device.history.Record(device.history.MakeEntry(  // This action's address is the free bytes.
        TraceEntry::OOM, reinterpret_cast<void*>(usage.unclaimed_bytes), block.bytes, block.stream,
        block.pool, block.stack));
  }
  c10::reportOutOfMemoryToProfiler(
      static_cast<int64_t>(block.bytes), ledger_.AllocatedBytes(device.index),
      CoreStats(device.index).physical_bytes, {c10::kCUDA, device.index});

  std::vector<caching::OutOfMemoryObserver> observers;
  {
    std::lock_guard lock(observers_mutex_);
    observers = observers_;
  }
  for (const auto& observer : observers) {
    observer(device.index, block.bytes, usage.device_bytes, usage.unclaimed_bytes);
  }
  // cuDNN catches this type.
  C10_THROW_ERROR(OutOfMemoryError,
                  RewordForPyTorch(diagnosis, device.index, block.stack != nullptr));
}

void Heap::Restore(void* address, const Block& block) {
  Device& owner = device(block.device);
  const unfrag_pool pool = owner.pools.Find(block.pool).value().core_pool;
  Check(unfrag_allocate_at(Core(block.device), address, block.bytes, block.stream, pool));
  Enter(owner, address, block);
}

void Heap::Enter(Device& device, void* address, Block block) {
  const bool reported_by_stock = block.source == Source::kStock;
  const auto rounded = static_cast<int64_t>(Rounded(block.bytes));
  if (device.history.active()) device.history.RecordAllocation(address, block);
  ledger_.Add(address, std::move(block));
  if (!reported_by_stock) ReportToProfiler(device.index, address, rounded);
}

[[gnu::flatten]] void Heap::Free(void* address) {
  if (address == nullptr || closed()) return;
  // The records go first: once the core has the block back, another thread may get its address.
  const DeviceIndex index = ledger_.LikelyDevice(address);
  Device& owner = *devices_[index];
  const size_t bytes = owner.history.active() ? 0 : ledger_.RemovePlain(index, address);
  if (bytes == 0) return FreeUnusual(address);
  ReportToProfiler(owner.index, address, -static_cast<int64_t>(Rounded(bytes)));
  owner.streams.NoticeSideStreams();
  Check(unfrag_free(owner.streams.core(), address));
}

[[gnu::noinline]] void Heap::FreeUnusual(void* address) {
  const std::optional<Block> block = ledger_.Remove(address);
  TORCH_CHECK(block, "invalid device pointer: ", address);
  Device& owner = *devices_[block->device];
  if (owner.history.active() && !ThisThread::ending()) owner.history.RecordFree(address, *block);
  if (block->source == Source::kStock) return stock_cache_.Free(address, *block);

  if (block->twin.address != nullptr) FreeTwin(address, *block, /*copy_pending=*/true);
  if (block->spilled) Check(unfrag_end_spill(Core(owner.index), address));
  if (block->ipc_token != 0) sender_.Withdraw(block->ipc_token);
  ReportToProfiler(owner.index, address, -static_cast<int64_t>(Rounded(block->bytes)));
  ReturnToCore(owner, address, *block);
}

void Heap::FreeTwin(void* address, const Block& block, bool copy_pending) {
  unfrag_allocator* core = Core(block.device);
  if (copy_pending) {
    Check(unfrag_record_use(core, address, block.twin.stream));
    Check(unfrag_record_use(core, block.twin.address, block.twin.stream));
  }
  if (!block.spilled) Check(unfrag_end_spill(core, block.twin.address));
  Check(unfrag_free(core, block.twin.address));
}

void Heap::ReturnToCore(Device& device, void* address, const Block& block) {
  device.streams.NoticeSideStreams();
  const bool stream_exists =
      !block.external_stream ||
      (ThisThread::running() &&
       c10::cuda::getCurrentCUDAStream(device.index).stream() == block.stream);
  if (block.other_default_streams != 0) {
    device.streams.WaitForDefaultStreams(stream_exists ? block.stream : nullptr,
                                         block.other_default_streams);
    if (!stream_exists) return Check(unfrag_free_sync(Core(device.index), address));
  }
  if (!stream_exists) return device.streams.Park(address, block.stream);
  // The core forgets an external stream after a capture on it, so that kind is named again.
  unfrag_allocator* core = Core(device.index);
  Check(block.external_stream ? unfrag_free_on(core, address, block.stream)
                              : unfrag_free(core, address));
}

void Heap::RecordUse(void* address, CUDAStream stream) {
  const DeviceIndex user = stream.device_index();
  const bool on_default_stream = stream.stream() == nullptr;
  const std::optional<Block> block = ledger_.Update(address, [&](Block& found) {
    found.fixed |= user != found.device || !IsPyTorchsOwn(stream);
    if (on_default_stream && user != found.device) {
      TORCH_CHECK(user < 64, "unfrag: record_stream supports 64 devices at most");
      found.other_default_streams |= uint64_t{1} << user;
    }
  });
  if (block && block->source == Source::kStock) {
    if (user != block->device || stream.stream() != block->stream) {
      stock_cache_.RecordUse(address, stream);
    }
    return;
  }

  Device& owner = device(block ? block->device : user);
  if (!block) {
    // A tensor over other memory. That matters only if it is a block or buffer of the core.
    unfrag_block found{sizeof found};
    unfrag_allocator* core = unfrag_shared_find(user);
    if (core == nullptr || unfrag_find_block(core, address, &found) != UNFRAG_OK) return;
  }
  if (user == owner.index) {
    owner.streams.Notice(stream);
  } else if (on_default_stream) {
    return;
  }
  Check(unfrag_record_use(Core(owner.index), address, stream));
}

void Heap::Trim(Device& device) {
  unfrag_allocator* core = unfrag_shared_find(device.index);
  if (core == nullptr) return;
  device.pools.EndAbandonedCaptures();
  if (!device.pools.Capturing()) device.streams.FreeAllParked();
  device.footprint.Sample();
  Check(unfrag_trim(core, 0));
  if (device.history.active()) {
    device.history.CatchUp(device.history.GatherStack(RecordContext::ALL));
  }
}

void Heap::GiveBack(Device& device, uint64_t bytes) {
  const uint64_t held = CoreStats(device.index).physical_bytes;
  if (held == 0 || bytes == 0) return;
  device.footprint.Sample();
  Check(unfrag_trim(Core(device.index), held - std::min(held, bytes)));
}

caching::ShareableHandle Heap::Share(void* address) {
  // One token for a block's whole life, because receivers recognise a storage by its handle.
  const uint64_t token = RandomToken();
  const std::optional<Block> block = ledger_.Update(address, [&](Block& found) {
    if (found.ipc_token == 0) found.ipc_token = token;
  });
  TORCH_CHECK(block, "unfrag: only tensors that PyTorch allocated can be sent to another process");
  if (block->source == Source::kStock) return stock_.shareIpcHandle(address);
  // The export itself comes later, in another thread, where only the receiver would see it fail.
  TORCH_CHECK(!IsOnHost(block->device, address),
              "unfrag: this tensor cannot be sent to another process: it has overflowed into host "
              "memory. Send it with .cpu(), or make it inside unfrag.no_overflow()");
  return {0, sender_.Offer(block->ipc_token, block->device, address)};
}

void Heap::AddOutOfMemoryObserver(caching::OutOfMemoryObserver observer) {
  std::lock_guard lock(observers_mutex_);
  observers_.push_back(std::move(observer));
}

void Heap::ReportToProfiler(DeviceIndex device, void* address, int64_t change) {
  if (c10::impl::GPUTrace::get_trace() != nullptr || c10::memoryProfilingEnabled()) [[unlikely]] {
    ReportToActiveProfiler(device, address, change);
  }
}

[[gnu::noinline]] void Heap::ReportToActiveProfiler(DeviceIndex device, void* address,
                                                    int64_t change) {
  if (const auto* sanitizer = c10::impl::GPUTrace::get_trace(); sanitizer != nullptr) {
    const auto number = reinterpret_cast<uintptr_t>(address);
    change > 0 ? (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, number)
               : (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, number);
  }
  if (!c10::memoryProfilingEnabled()) return;
  c10::reportMemoryUsageToProfiler(address, change, ledger_.AllocatedBytes(device),
                                   CoreStats(device).physical_bytes, {c10::kCUDA, device});
}

}  // namespace unfrag::torch_adapter
