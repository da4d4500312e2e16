// As under `nvcc --default-stream per-thread`, in one program with a file that is not.
#define CUDA_API_PER_THREAD_DEFAULT_STREAM 1

#include <cuda.h>
#include <gtest/gtest.h>

#include <thread>

#include "unfrag/cuda/device_buffer.h"
#include "unfrag/cuda/memory_resource.h"
#include "unfrag/cuda/thrust_allocator.h"
#include "unfrag/sim.h"

namespace unfrag {
namespace {

constexpr size_t kBytes = 4 << 20;

void Write(void* block) {
  const auto address = reinterpret_cast<uint64_t>(block);
  EXPECT_EQ(unfrag_sim_launch(CU_STREAM_PER_THREAD, address, kBytes, UNFRAG_SIM_WRITE), 0);
}

// Two threads in turn allocate, queue a write and free. The simulator reports writes that race.
void ExpectNoRace(void (*work)(Allocator&)) {
  unfrag_sim_reset();
  const auto allocator = Allocator::Create({.driver_path = "libunfrag_sim.so"}).value();
  ASSERT_TRUE(allocator->AttachStream(nullptr).ok());
  CUcontext context = nullptr;
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
  const auto run = [&] {
    ASSERT_EQ(cuCtxSetCurrent(context), CUDA_SUCCESS);
    work(*allocator);
  };
  run();
  std::thread(run).join();
  EXPECT_STREQ(unfrag_sim_report(0), nullptr);
}

TEST(PerThreadDefaultStream, Buffer) {
  ExpectNoRace([](Allocator& allocator) {
    const auto buffer = DeviceBuffer<>::Create(allocator, kBytes).value();
    Write(buffer.data());
  });
}

TEST(PerThreadDefaultStream, ThrustAllocator) {
  ExpectNoRace([](Allocator& allocator) {
    ThrustAllocator<char> rebound = ThrustAllocator<int>(allocator);
    const thrust::device_ptr<char> block = rebound.allocate(kBytes);
    Write(block.get());
    rebound.deallocate(block, kBytes);
  });
}

TEST(PerThreadDefaultStream, MemoryResource) {
  ExpectNoRace([](Allocator& allocator) {
    MemoryResource resource(allocator);
    const ::cuda::stream_ref null_stream(Stream{});
    void* block = resource.allocate(null_stream, kBytes);
    Write(block);
    resource.deallocate(null_stream, block, kBytes);
  });
}

}  // namespace
}  // namespace unfrag
