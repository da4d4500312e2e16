#include "tests/support/fault_fixture.h"

#include <numeric>

#include "absl/strings/str_cat.h"

namespace unfrag::test {

void PrintTo(Fault fault, std::ostream* out) {
  constexpr const char* kNames[] = {"OneCall", "ThreeCalls", "NoRollback", "OutOfMemory",
                                    "MemoryTaken"};
  *out << kNames[static_cast<int>(fault)];
}

void FaultTest::Sweep(const std::function<void()>& workload) {
  Sim();
  for (int nth = 1; calls_until_fault_ <= 0 && !HasFailure(); ++nth) {
    SCOPED_TRACE(absl::StrCat("with the fault at driver call ", nth));
    calls_until_fault_ = nth;
    {
      const DriverHook hook([&](std::string_view function) { BeforeDriverCall(function); });
      workload();
    }
    StartOver();
  }
  if (!HasFailure()) {
    EXPECT_GT(failed_steps_, 0) << "no fault reached the caller";
  }
}

void FaultTest::BeforeDriverCall(std::string_view function) {
  // These two surround every other call. One kind of fault on them is enough.
  const bool preamble =
      function == "cuCtxGetCurrent" || function == "cuThreadExchangeStreamCaptureMode";
  if (!in_step_ || (preamble && GetParam() != Fault::kOneCall) || --calls_until_fault_ != 0) return;
  struck_ = function;
  switch (GetParam()) {
    case Fault::kNoRollback:
      for (const char* undo : {"cuMemUnmap", "cuMemRelease", "cuMemAddressFree"}) {
        Sim().fail(undo, 1, UNFRAG_SIM_FOREVER, CUDA_ERROR_UNKNOWN, UNFRAG_SIM_PARTIAL);
      }
      [[fallthrough]];
    case Fault::kOneCall:
      Sim().fail(nullptr, 1, 1, CUDA_ERROR_UNKNOWN, UNFRAG_SIM_PARTIAL);
      break;
    case Fault::kThreeCalls:
      Sim().fail(nullptr, 1, 3, CUDA_ERROR_UNKNOWN, 0);
      break;
    case Fault::kOutOfMemory:
      Sim().fail(nullptr, 1, 1, CUDA_ERROR_OUT_OF_MEMORY, UNFRAG_SIM_PARTIAL);
      break;
    case Fault::kMemoryTaken:
      Must(Sim().Configure("taken=1TiB"));
      break;
  }
}

Stats FaultTest::BeginStep() {
  in_step_ = true;
  evicted_.clear();
  return allocator_ != nullptr ? stats() : Stats();
}

void FaultTest::EndStep(const absl::Status& status, const Stats& before, const char* file,
                        int line) {
  in_step_ = false;
  const std::string struck = std::exchange(struck_, "");
  if (struck.empty()) return Must(status, file, line);
  const testing::ScopedTrace trace(file, line, "the fault hit " + struck);
  Sim().clear_failures();
  Must(Sim().Configure("taken=0"));
  EXPECT_NE(CurrentContext(), nullptr);
  if (allocator_ != nullptr) Must(allocator().Audit());
  if (status.ok()) return;

  ++failed_steps_;
  const std::string message(status.message());
  if (GetParam() == Fault::kMemoryTaken) {
    EXPECT_ERROR(status, kResourceExhausted, "");
  } else if (GetParam() == Fault::kOneCall) {
    EXPECT_TRUE(Mentions(message, struck));
  } else {
    EXPECT_TRUE(Mentions(message, " failed"));
  }
  if (allocator_ == nullptr) return;
  EXPECT_EQ(stats().live_bytes, before.live_bytes - std::reduce(evicted_.begin(), evicted_.end()));
  EXPECT_EQ(stats().live_blocks, before.live_blocks - evicted_.size());
  EXPECT_EQ(stats().sleeping_bytes, before.sleeping_bytes);
}

void* FaultTest::KeepStep(uint64_t bytes, Stream stream, const AllocateOptions& options) {
  void* block = Step([&] { return allocator().Allocate(bytes, stream, options); });
  patterns().Write(block, bytes, stream);
  return block;
}

void FaultTest::DropStep(void* block) {
  patterns().Read(block, Must(allocator().FindBlock(block)).stream);
  patterns().Forget(block);
  Step([&] { return allocator().Free(block); });
}

}  // namespace unfrag::test
