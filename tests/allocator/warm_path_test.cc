// Hits are free: no memory calls, no heap, no waiting behind other threads, and little bookkeeping.

#include <malloc.h>

#include <future>
#include <map>
#include <random>

#include "tests/support/device_fixture.h"

namespace {
thread_local uint64_t heap_allocations = 0;
}  // namespace

// The linker sends this program's calls of operator new and new[] here.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
void* __real__Znwm(size_t bytes);
void* __real__Znam(size_t bytes);
void* __wrap__Znwm(size_t bytes) { return ++heap_allocations, __real__Znwm(bytes); }
void* __wrap__Znam(size_t bytes) { return ++heap_allocations, __real__Znam(bytes); }
}
// NOLINTEND(bugprone-reserved-identifier)

namespace unfrag::test {
namespace {

using WarmPathTest = DeviceTest;

TEST_F(WarmPathTest, HitsUseNoHeapAndNoDriverCallButARareFence) {
  Start(kGiB);

  Stream stream = NewAttachedStream();
  constexpr uint64_t kPairs = 20'000;
  const auto churn = [&] {
    std::minstd_rand random(1);
    std::array<void*, 64> blocks{};
    for (uint64_t i = 0; i < kPairs; ++i) {
      void*& block = blocks[random() % blocks.size()];
      Must(allocator().Free(block));
      block = Must(allocator().Allocate(1 + random() % (4 * kMiB), stream));
    }
    for (void* block : blocks) Must(allocator().Free(block));
  };
  Sim().launch(stream, 0, 0, 0);
  const uint64_t when_cold = heap_allocations;
  churn();
  churn();
  ASSERT_GT(heap_allocations, when_cold) << "the heap is not being watched";

  Sim().reset_counters();
  const uint64_t when_warm = heap_allocations;
  churn();
  EXPECT_EQ(heap_allocations - when_warm, 0U);
  EXPECT_EQ(MemoryCalls() + Count("cuMemGetInfo") + Count("host_waits"), 0U);
  EXPECT_LE(Count("cuEventRecord"), kPairs / 500);
  EXPECT_LE(Count("calls"), kPairs / 20);
}

TEST_F(WarmPathTest, ALiveBlockCostsAtMost192BytesOfHostMemory) {
  const auto heap_bytes = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  Start(kGiB);
  Stream stream = NewAttachedStream();
  Keep(512, stream);
  const uint64_t before = heap_bytes();
  for (uint64_t blocks = 1; blocks <= 150'000; ++blocks) {
    Must(allocator().Allocate(512, stream));
    if (blocks < 10'000 || blocks % 500 != 0) continue;
    if (heap_bytes() == before) Skip("a sanitizer has replaced the heap");
    ASSERT_LE(heap_bytes() - before, 192 * blocks) << "with " << blocks << " blocks";
  }
}

TEST_F(WarmPathTest, AHitDoesNotWaitBehindAnotherThreadsDriverCall) {
  Start(kGiB, "budget=162MiB");
  Stream quick = NewAttachedStream();
  Stream slow = NewAttachedStream();
  Stream raw = NewRawStream();
  Keep(kKiB, quick);  // Keeps its chunk from being moved or released.
  Drop(Keep(kMiB, quick));
  const auto hit = [&] {
    void* block = Must(allocator().Allocate(kKiB, quick, {.alignment = 4096, .tag = "hit"}));
    Must(allocator().FindBlock(block));
    Must(allocator().Free(block));
    Must(allocator().Free(Must(allocator().Allocate(kKiB, quick))));
    stats();
  };

  // While this thread is held in each of its driver calls, another must get through its hits.
  std::vector<std::future<void>> stuck;
  std::map<std::string, int> calls;
  const DriverHook hold([&, holder = std::this_thread::get_id()](std::string_view function) {
    if (std::this_thread::get_id() != holder || !stuck.empty()) return;
    if (++calls[std::string(function)] > 8) return;
    std::future<void> hits = std::async(std::launch::async, hit);
    if (hits.wait_for(std::chrono::seconds(30)) == std::future_status::ready) return hits.get();
    ADD_FAILURE() << "a hit waited behind " << function;
    stuck.push_back(std::move(hits));
  });
  Checkerboard(4, 32 * kMiB, slow);
  Drop(Keep(96 * kMiB, raw));
  Must(allocator().Trim());
  for (const char* function : {"cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemUnmap",
                               "cuEventRecord", "cuStreamWaitEvent", "cuMemFree"}) {
    EXPECT_GT(calls[function], 0) << function;
  }
}

}  // namespace
}  // namespace unfrag::test
