// The host side of unfrag/cuda, on the simulator.

#include <cuda.h>
#include <gtest/gtest.h>

#include "unfrag/cuda/device_buffer.h"
#include "unfrag/cuda/memory_resource.h"
#include "unfrag/cuda/thrust_allocator.h"
#include "unfrag/sim.h"

#if __has_include(<rmm/resource_ref.hpp>)
#include <rmm/resource_ref.hpp>
static_assert(std::is_convertible_v<unfrag::MemoryResource&, rmm::device_async_resource_ref>);
static_assert(std::is_convertible_v<unfrag::MemoryResource&, rmm::device_resource_ref>);
#endif

namespace unfrag {
namespace {

using ::cuda::mr::device_accessible;

static_assert(::cuda::mr::resource_with<MemoryResource, device_accessible>);
static_assert(!::cuda::mr::resource_with<MemoryResource, ::cuda::mr::host_accessible>);

// Each call goes through CCCL's own type-erased reference.
#if CCCL_VERSION >= 3001000
static_assert(::cuda::mr::synchronous_resource_with<MemoryResource, device_accessible>);
using AnyResource = ::cuda::mr::resource_ref<device_accessible>;
void* AllocateOn(AnyResource any, Stream stream, size_t bytes, size_t alignment = 256) {
  return any.allocate(stream, bytes, alignment);
}
void FreeOn(AnyResource any, Stream stream, void* block) { any.deallocate(stream, block, 1, 256); }
void* AllocateNow(AnyResource any) { return any.allocate_sync(1, 256); }
void FreeNow(AnyResource any, void* block) { any.deallocate_sync(block, 1, 256); }
#else
static_assert(::cuda::mr::async_resource_with<MemoryResource, device_accessible>);
using AnyResource = ::cuda::mr::async_resource_ref<device_accessible>;
void* AllocateOn(AnyResource any, Stream stream, size_t bytes, size_t alignment = 256) {
  return any.allocate_async(bytes, alignment, stream);
}
void FreeOn(AnyResource any, Stream stream, void* block) {
  any.deallocate_async(block, 1, 256, stream);
}
void* AllocateNow(AnyResource any) { return any.allocate(1, 256); }
void FreeNow(AnyResource any, void* block) { any.deallocate(block, 1, 256); }
#endif

constexpr size_t kBudget = 64 << 20;

class CudaAdapters : public testing::Test {
 protected:
  void SetUp() override {
    unfrag_sim_reset();
    allocator_ =
        Allocator::Create({.budget_bytes = kBudget, .driver_path = "libunfrag_sim.so"}).value();
    CUcontext context = nullptr;
    ASSERT_EQ(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
    ASSERT_EQ(cuCtxSetCurrent(context), CUDA_SUCCESS);
    for (Stream* stream : {&first_, &second_}) {
      ASSERT_EQ(cuStreamCreate(stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
    }
  }

  void TearDown() override {
    EXPECT_EQ(allocator_->GetStats().live_blocks, 0);
    allocator_.reset();
    EXPECT_STREQ(unfrag_sim_report(0), nullptr);
  }

  // Queues a write, which the simulator reports if it races with another.
  static void Write(Stream stream, void* block, size_t bytes) {
    ASSERT_EQ(unfrag_sim_launch(stream, reinterpret_cast<uint64_t>(block), bytes, UNFRAG_SIM_WRITE),
              0);
  }

  std::unique_ptr<Allocator> allocator_;
  Stream first_ = nullptr;
  Stream second_ = nullptr;
};

TEST_F(CudaAdapters, ResourcePassesOnStreamAlignmentAndPool) {
  const PoolId pool = allocator_->CreatePool().value();
  MemoryResource resource(*allocator_, pool);
  void* before = AllocateOn(resource, first_, 1);
  void* block = AllocateOn(resource, first_, 1, 65536);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % 65536, 0);
  EXPECT_EQ(allocator_->FindBlock(block)->stream, first_);
  EXPECT_EQ(allocator_->FindBlock(block)->pool, pool);
  EXPECT_EQ(resource, MemoryResource(*allocator_));
  for (void* each : {before, block}) FreeOn(resource, first_, each);
}

TEST_F(CudaAdapters, ResourceOrdersReuseAcrossStreams) {
  MemoryResource resource(*allocator_);
  for (Stream stream : {first_, second_, first_}) {
    void* block = AllocateOn(resource, stream, kBudget);
    Write(stream, block, kBudget);
    FreeOn(resource, stream, block);
  }
  for (Stream stream : {second_, first_}) {
    void* block = AllocateNow(resource);
    Write(stream, block, 1);
    FreeNow(resource, block);
  }
}

TEST_F(CudaAdapters, FailuresAreStandardExceptions) {
  MemoryResource resource(*allocator_);
  EXPECT_THROW(AllocateOn(resource, first_, 1, 3), std::invalid_argument);
  try {
    AllocateOn(resource, first_, 2 * kBudget);
    FAIL();
  } catch (const std::bad_alloc& error) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, FormatSize(2 * kBudget), error.what());
  }
  ThrustAllocator<double> doubles(*allocator_);
  EXPECT_THROW(doubles.allocate(kBudget), OutOfMemoryError);
  EXPECT_THROW(doubles.allocate(SIZE_MAX / 8 + 2), std::bad_array_new_length);
}

TEST_F(CudaAdapters, ThrustAllocatorKeepsItsStreamWhenRebound) {
  ThrustAllocator<int> ints = ThrustAllocator<>(*allocator_, second_);
  const thrust::device_ptr<int> block = ints.allocate(100);
  EXPECT_EQ(allocator_->FindBlock(block.get())->bytes, 400);
  EXPECT_EQ(allocator_->FindBlock(block.get())->stream, second_);
  ints.deallocate(block, 100);
}

TEST_F(CudaAdapters, BufferFreesOnceWhereverItMoves) {
  auto small = DeviceBuffer<float>::Create(*allocator_, 10, first_).value();
  auto large = DeviceBuffer<float>::Create(*allocator_, 1000, first_, {.tag = "large"}).value();
  small = std::move(large);
  EXPECT_EQ(small.size_bytes(), 4000);
  EXPECT_EQ(allocator_->GetStats().live_bytes, 4000);
  EXPECT_EQ(allocator_->FindBlock(small.data())->tag, "large");
  EXPECT_TRUE(allocator_->Free(small.Release()).ok());
  EXPECT_EQ(small.data(), nullptr);

  EXPECT_EQ(DeviceBuffer<float>::Create(*allocator_, 0)->data(), nullptr);
  EXPECT_TRUE(
      absl::IsInvalidArgument(DeviceBuffer<float>::Create(*allocator_, SIZE_MAX / 4 + 2).status()));
}

TEST_F(CudaAdapters, BufferDeclaresASecondStream) {
  for (const bool on_second : {true, false}) {
    const auto buffer = DeviceBuffer<>::Create(*allocator_, kBudget, first_).value();
    if (on_second) {
      EXPECT_TRUE(buffer.RecordUse(second_).ok());
    }
    Write(on_second ? second_ : first_, buffer.data(), kBudget);
  }
}

}  // namespace
}  // namespace unfrag
