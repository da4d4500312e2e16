#include "tests/support/device_fixture.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace unfrag::test {
namespace {

void ExpectNoBreach() {
  for (const std::string& report : Sim().Reports()) ADD_FAILURE() << report;
}

}  // namespace

void DeviceTest::SetUp() {
  if (TestGpu().simulator() != nullptr) Sim().reset();
  Must(TestGpu().MakeCurrent());
  patterns_.emplace();
}

void DeviceTest::TearDown() {
  if (!patterns_) return;
  const bool simulated = TestGpu().simulator() != nullptr;
  {
    const absl::Cleanup even_after_a_failure = [&] {
      allocator_.reset();
      streams_.clear();
      patterns_.reset();
      if (simulated) ExpectNoBreach();
    };
    if (simulated) Sim().clear_failures();
    if (allocator_ != nullptr && !HasFailure() && !IsSkipped()) Stop();
  }
  if (!simulated || HasFailure()) return;
  for (const char* level :
       {"physical_bytes", "handles", "mappings", "reservations", "events", "streams"}) {
    EXPECT_EQ(Count(level), 0U) << "leaked " << level;
  }
}

void DeviceTest::Start(uint64_t capacity, const std::string& options, const Options& base) {
  Options parsed = TestGpu().AllocatorOptions(Must(ParseOptions(options, base)));
  if (TestGpu().simulator() != nullptr) {
    Must(Sim().Configure(absl::StrCat("capacity=", capacity)));
  } else {
    if (Must(TestGpu().GetMemory()).free_bytes < capacity + kGiB) Skip("the GPU is too small");
    parsed.budget_bytes = std::min(parsed.budget_bytes, capacity);
  }
  allocator_ = Must(Allocator::Create(parsed));
  if (TestGpu().simulator() != nullptr) Sim().reset_counters();
}

void DeviceTest::Stop() {
  patterns_->Verify();
  EXPECT_OK(allocator_->Audit());
  if (TestGpu().simulator() != nullptr) {
    EXPECT_EQ(stats().physical_bytes, Physical());
    EXPECT_EQ(stats().address_bytes, Count("reserved_bytes"));
  }
  allocator_.reset();
  patterns_.emplace();
}

void DeviceTest::StartOver() {
  DeviceTest::TearDown();
  DeviceTest::SetUp();
}

uint64_t DeviceTest::Physical() const {
  return TestGpu().simulator() != nullptr ? Count("physical_bytes") : stats().physical_bytes;
}

Stream DeviceTest::NewRawStream() {
  const OwnCalls own;
  return streams_.emplace_back(Must(TestGpu().CreateStream())).get();
}

Stream DeviceTest::NewAttachedStream() {
  Stream stream = NewRawStream();
  Must(allocator_->AttachStream(stream));
  return stream;
}

void DeviceTest::DestroyStream(Stream stream) {
  const OwnCalls own;
  std::erase_if(streams_, [&](const auto& owned) { return owned.get() == stream; });
}

void* DeviceTest::Keep(uint64_t bytes, Stream stream, const AllocateOptions& options,
                       const char* file, int line) {
  void* block = Must(allocator_->Allocate(bytes, stream, options), file, line);
  patterns_->Write(block, bytes, stream);
  return block;
}

void DeviceTest::Drop(void* block) {
  patterns_->Read(block, Must(allocator_->FindBlock(block)).stream);
  patterns_->Forget(block);
  Must(allocator_->Free(block));
}

std::vector<void*> DeviceTest::Checkerboard(int count, uint64_t bytes, Stream stream) {
  std::vector<void*> blocks(count);
  for (void*& block : blocks) block = Keep(bytes, stream);
  std::vector<void*> survivors;
  for (int i = 0; i < count; ++i) i % 2 == 0 ? Drop(blocks[i]) : survivors.push_back(blocks[i]);
  return survivors;
}

void DeviceTest::BeginCapture(Stream stream, PoolId pool) {
  Must(allocator_->BeginCapture(stream, pool));
  MUST_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

std::unique_ptr<Graph> DeviceTest::EndCapture(Stream stream) {
  auto graph = std::make_unique<Graph>(stream);
  Must(allocator_->EndCapture(stream));
  return graph;
}

uint64_t MemoryCalls() {
  uint64_t calls = 0;
  for (const char* function : {"cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemUnmap",
                               "cuMemRelease", "cuMemAddressReserve", "cuMemAddressFree"}) {
    calls += Count(function);
  }
  return calls;
}

}  // namespace unfrag::test
