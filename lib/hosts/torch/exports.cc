// What _adapter.py calls through ctypes. Each function returns null, or an error's text.

#include <string>

#include "allocator.h"
#include "spiller.h"

namespace unfrag::torch_adapter {
namespace {

template <typename Action>
const char* ErrorOf(Action action) {
  thread_local std::string text;
  try {
    action();
    return nullptr;
  } catch (const c10::Error& error) {
    text = error.what_without_backtrace();
  } catch (const std::exception& error) {
    text = error.what();
  }
  return text.c_str();
}

Device& DeviceAt(int64_t index) {
  return Allocator::Installed().heap().device(static_cast<DeviceIndex>(index));
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* unfrag_torch_install() {
  return ErrorOf([] { Allocator::Install(/*optional=*/false); });
}

const char* unfrag_torch_install_optionally() {
  return ErrorOf([] { Allocator::Install(/*optional=*/true); });
}

const char* unfrag_torch_notice_stream(int64_t device, int64_t stream_id) {
  return ErrorOf([&] {
    Device& owner = DeviceAt(device);
    owner.streams.Notice(CUDAStream::unpack3(stream_id, owner.index, c10::kCUDA));
    owner.streams.NoticeSideStreams();
  });
}

const char* unfrag_torch_count_resize(int64_t device, int64_t old_bytes, int64_t new_bytes) {
  return ErrorOf([&] {
    Allocator::Installed().heap().ledger().CountResize(DeviceAt(device).index, old_bytes,
                                                       new_bytes);
  });
}

// Gives the core's pool, or zero if the device has no such pool, and whether a graph was ever
// captured on the device.
const char* unfrag_torch_find_pool(int64_t device, int64_t first, int64_t second,
                                   int64_t* core_pool, int64_t* captured) {
  return ErrorOf([&] {
    Device& owner = DeviceAt(device);
    const Destination pool = owner.pools.Find({first, second}).value_or(Destination{});
    TORCH_CHECK(pool.source != Source::kStock, "this pool's memory belongs to its own allocator");
    TORCH_CHECK(pool.source != Source::kDedicated,
                "this pool's blocks are dedicated, so they may be registered and cannot move");
    owner.pools.EndAbandonedCaptures();
    owner.footprint.Sample();
    *core_pool = static_cast<int64_t>(pool.core_pool);
    *captured = owner.pools.EverCaptured() ? 1 : 0;
  });
}

const char* unfrag_torch_spill_totals(int64_t device, int64_t* copied_out, int64_t* evicted,
                                      int64_t* evicted_after_copy, int64_t* returned,
                                      int64_t* returned_after_copy) {
  return ErrorOf([&] {
    const Spiller::Totals totals = DeviceAt(device).spiller->totals();
    *copied_out = totals.copied_out;
    *evicted = totals.evicted;
    *evicted_after_copy = totals.evicted_after_copy;
    *returned = totals.returned;
    *returned_after_copy = totals.returned_after_copy;
  });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace unfrag::torch_adapter
