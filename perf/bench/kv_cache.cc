// A KV cache that grows in place, beside two ways to allocate a larger block and copy.

#include <algorithm>

#include "perf/bench/bench.h"
#include "unfrag/growable_buffer.h"

namespace unfrag::tool {
namespace {

// Llama 3 8B: keys and values of 32 layers, 8 heads and 128 dimensions, in 16 bits.
constexpr uint64_t kTokenBytes = uint64_t{2} * 32 * 8 * 128 * 2;
constexpr uint64_t kPageBytes = 256 * kTokenBytes;
// Midway between two doublings, which is neither their best case nor their worst.
constexpr uint64_t kFinalBytes = 24'576 * kTokenBytes;

// Calls `make_room(used, needed)` for each page of tokens, and writes the page at the end of the
// cache that it returns.
void Decode(const Gpu& gpu, const std::function<void*(uint64_t, uint64_t)>& make_room) {
  for (uint64_t used = 0; used < kFinalBytes; used += kPageBytes) {
    char* cache = static_cast<char*>(make_room(used, used + kPageBytes));
    Require(gpu.LaunchWrite(cache + used, kPageBytes, nullptr));
    Require(gpu.Synchronize());
  }
}

// Each of these returns the bytes that it copied.

uint64_t GrowInPlace(const Gpu& gpu, Allocator& allocator) {
  const auto cache = Require(GrowableBuffer::Create(allocator, 4 * kFinalBytes));
  Decode(gpu, [&](uint64_t, uint64_t needed) {
    Require(cache->Resize(needed));
    return cache->data();
  });
  return 0;
}

template <uint64_t kGrowthFactor>
uint64_t AllocateAndCopy(const Gpu& gpu, Allocator& allocator) {
  const auto copy = UNFRAG_CUDA(gpu, cuMemcpyDtoDAsync);
  void* cache = nullptr;
  uint64_t capacity = 0;
  uint64_t copied = 0;
  Decode(gpu, [&](uint64_t used, uint64_t needed) {
    if (needed <= capacity) return cache;
    capacity = std::max(needed, kGrowthFactor * capacity);
    void* larger = Require(allocator.Allocate(capacity));
    if (used > 0) {
      Require(gpu.Check(copy(reinterpret_cast<CUdeviceptr>(larger),
                             reinterpret_cast<CUdeviceptr>(cache), used, nullptr),
                        "cuMemcpyDtoDAsync"));
    }
    copied += used;
    Require(allocator.Free(cache));
    return cache = larger;
  });
  return copied;
}

void MeasureCache(const Gpu& gpu, uint64_t (*grow)(const Gpu&, Allocator&),
                  benchmark::State& state) {
  const Simulator* simulator = gpu.simulator();
  while (state.KeepRunning()) {
    const auto streams = MakeStreams(gpu, 1);
    UnfragPeer unfrag(gpu, streams);
    if (simulator != nullptr) simulator->reset_counters();
    const int64_t start = WallNow();
    uint64_t copied = grow(gpu, unfrag.allocator());
    state.SetIterationTime(static_cast<double>(WallNow() - start) * 1e-9);
    // The simulator would also see a copy that the allocator made.
    if (simulator != nullptr) copied = simulator->Counter("copied_bytes");
    state.counters["cache_bytes"] = kFinalBytes;
    state.counters["copied_bytes"] = static_cast<double>(copied);
    state.counters["peak_bytes"] =
        static_cast<double>(unfrag.allocator().GetStats().peak_physical_bytes);
  }
}

}  // namespace

void AddKvCacheBenchmarks(const Bench& bench) {
  const auto add = [&](const char* name, uint64_t (*grow)(const Gpu&, Allocator&)) {
    bench.Add(name, 3 * kFinalBytes, 1,
              [&bench, grow](auto& state) { MeasureCache(bench.gpu, grow, state); });
  };
  add("kv_cache/growable", GrowInPlace);
  add("kv_cache/copy_doubling", AllocateAndCopy<2>);
  add("kv_cache/copy_exact", AllocateAndCopy<1>);
}

}  // namespace unfrag::tool
