// A real kernel over a remapped range, on the GPU that UNFRAG_TEST_DEVICE names. The simulator runs
// no code, so there a stand-in checks the order of the work and the bytes stay as they were filled.
#include <gtest/gtest.h>

#include <cstdlib>
#include <memory>
#include <vector>

#include "lib/tool/gpu/gpu.h"
#include "unfrag/allocator.h"

namespace unfrag::tool {
namespace {

constexpr char kAddIndexPtx[] =
#include "add_index.inc"
    ;

class Kernel : public testing::Test {
 protected:
  static constexpr size_t kChunk = size_t{16} << 20;
  static constexpr uint32_t kChunks = 8;

  void SetUp() override {
    const char* device = std::getenv("UNFRAG_TEST_DEVICE");
    auto gpu = Gpu::Open(device != nullptr ? device : "sim");
    ASSERT_EQ(gpu.status(), absl::OkStatus());
    gpu_ = *std::move(gpu);
    if (gpu_->simulator() != nullptr) {
      gpu_->simulator()->reset();
      return;
    }
    ASSERT_EQ(UNFRAG_CUDA(*gpu_, cuModuleLoadData)(&module_, kAddIndexPtx), CUDA_SUCCESS);
    ASSERT_EQ(UNFRAG_CUDA(*gpu_, cuModuleGetFunction)(&kernel_, module_, "add_index"),
              CUDA_SUCCESS);
  }

  void TearDown() override {
    if (module_ != nullptr) UNFRAG_CUDA(*gpu_, cuModuleUnload)(module_);
    if (gpu_ && gpu_->simulator() != nullptr) {
      EXPECT_EQ(gpu_->simulator()->Reports(), std::vector<std::string>());
    }
  }

  void Fill(void* block, size_t bytes, uint32_t word, CUstream stream) {
    ASSERT_EQ(gpu_->FillWords(block, word, bytes / 4, stream), absl::OkStatus());
  }

  void AddIndex(void* block, size_t bytes, uint32_t times, CUstream stream) {
    constexpr unsigned kThreads = 256;
    auto count = static_cast<uint32_t>(bytes / 4);
    void* arguments[] = {&block, &count};
    for (uint32_t i = 0; i < times; ++i) {
      if (kernel_ == nullptr) {
        ASSERT_EQ(gpu_->LaunchWrite(block, bytes, stream), absl::OkStatus());
      } else {
        ASSERT_EQ(
            UNFRAG_CUDA(*gpu_, cuLaunchKernel)(kernel_, (count + kThreads - 1) / kThreads, 1, 1,
                                               kThreads, 1, 1, 0, stream, arguments, nullptr),
            CUDA_SUCCESS);
      }
    }
  }

  // Expects what Fill with `word` and then AddIndex, `times` over, leave behind.
  void ExpectWords(void* block, size_t bytes, uint32_t word, uint32_t times, CUstream stream) {
    const Gpu::Owned<void> host = gpu_->AllocatePinned(bytes).value();
    ASSERT_EQ(gpu_->CopyToHost(host.get(), block, bytes, stream), absl::OkStatus());
    ASSERT_EQ(gpu_->Synchronize(stream), absl::OkStatus());
    const auto* words = static_cast<const uint32_t*>(host.get());
    const uint32_t step = kernel_ != nullptr ? times : 0;
    size_t right = 0;
    while (right < bytes / 4 && words[right] == static_cast<uint32_t>(word + right * step)) ++right;
    EXPECT_EQ(right, bytes / 4) << "words are right before the first wrong one";
  }

  std::unique_ptr<Gpu> gpu_;
  CUmodule module_ = nullptr;
  CUfunction kernel_ = nullptr;
};

TEST_F(Kernel, RunsOverARangeRemappedFromUnderQueuedKernels) {
  const Gpu::Owned<CUstream_st> first = gpu_->CreateStream().value();
  const Gpu::Owned<CUstream_st> second = gpu_->CreateStream().value();
  const std::unique_ptr<Allocator> allocator =
      Allocator::Create(
          gpu_->AllocatorOptions({.budget_bytes = kChunks * kChunk, .chunk_bytes = kChunk}))
          .value();

  // Enough kernels that, on a GPU, some are likely still queued when their pages move.
  constexpr uint32_t kRounds = 100;
  void* blocks[kChunks];
  for (void*& block : blocks) block = allocator->Allocate(kChunk, first.get()).value();
  for (uint32_t i = 0; i < kChunks; ++i) {
    Fill(blocks[i], kChunk, i, first.get());
    AddIndex(blocks[i], kChunk, kRounds, first.get());
  }
  for (uint32_t i = 1; i < kChunks; i += 2) ASSERT_EQ(allocator->Free(blocks[i]), absl::OkStatus());

  constexpr size_t kLarge = kChunks / 2 * kChunk;
  void* const large = allocator->Allocate(kLarge, second.get()).value();
  EXPECT_GT(allocator->GetStats().remapped_bytes, 0U);
  Fill(large, kLarge, kChunks, second.get());
  AddIndex(large, kLarge, 1, second.get());

  // The range must also survive the end of its pages' old mappings.
  ASSERT_EQ(allocator->Trim(), absl::OkStatus());
  AddIndex(large, kLarge, 1, second.get());
  ExpectWords(large, kLarge, kChunks, 2, second.get());
  for (uint32_t i = 0; i < kChunks; i += 2) ExpectWords(blocks[i], kChunk, i, kRounds, first.get());
}

}  // namespace
}  // namespace unfrag::tool
