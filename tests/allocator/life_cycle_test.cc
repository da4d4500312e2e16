// A good guest: at start-up, on other devices, across fork, and at exit.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <future>

#include "tests/support/device_fixture.h"
#include "unfrag/growable_buffer.h"
#include "unfrag/sharing.h"

namespace unfrag::test {
namespace {

using LifeCycleTest = DeviceTest;

absl::Status TryToCreate() { return Allocator::Create(TestGpu().AllocatorOptions()).status(); }

// Runs `body` in a forked child, and expects no failure there, and no hang.
template <typename Body>
void InForkedChild(Body body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      body();
    } catch (const testing::AssertionException&) {
      _exit(1);
    }
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(LifeCycleTest, AMissingOrWrongDriverIsNamed) {
  EXPECT_ERROR(Allocator::Create({.driver_path = "/dev/null/libcuda.so.1"}), kUnavailable,
               "cannot load the CUDA driver");
  EXPECT_ERROR(Allocator::Create({.driver_path = "libc.so.6"}), kUnavailable, "no usable CUDA");
  EXPECT_ERROR(Allocator::Create({.device = 99, .driver_path = TestGpu().driver_path()}),
               kUnavailable, "no CUDA device 99");
  Must(Sim().Configure("driver_version=11080"));
  EXPECT_ERROR(TryToCreate(), kUnavailable, "12.0 or newer");
}

TEST_F(LifeCycleTest, ADeviceWithoutVirtualMemorySaysSo) {
  for (const char* setting : {"vmm=no", "vmm=refused"}) {
    Must(Sim().Configure(setting));
    EXPECT_ERROR(TryToCreate(), kUnimplemented, "virtual memory management");
  }
}

TEST_F(LifeCycleTest, CapabilitiesThatAreAdvertisedAndRefusedAreLeftOut) {
  for (const char* setting : {"rdma=refused", "posix_fd=refused", "rdma=no,posix_fd=no"}) {
    Must(Sim().Configure(setting));
    Start(kGiB);
    Keep(20 * kMiB);
    StartOver();
  }
}

TEST_F(LifeCycleTest, ADeviceThatIsFullAtFirstWorksOnceItHasRoom) {
  Must(Sim().Configure("taken=1GiB"));
  Start(kGiB);
  EXPECT_ERROR(allocator().Allocate(1), kResourceExhausted, "stop other processes");
  Must(Sim().Configure("taken=0"));
  Keep(kGiB);
}

TEST_F(LifeCycleTest, DestructionWaitsForWorkAndReleasesLiveBlocks) {
  Start(256 * kMiB);
  Stream stream = NewAttachedStream();
  const std::vector<void*> survivors = Checkerboard(8, 32 * kMiB, stream);
  Keep(128 * kMiB, NewRawStream(), {.pool = Must(allocator().CreatePool())});
  for (void* block : survivors) patterns().Read(block, stream);
  DestroyStream(stream);
  allocator_.reset();
  patterns().Compare();
}

TEST_F(LifeCycleTest, NoCallNeedsAContextOrLeavesOne) {
  std::async(std::launch::async, [&] {
    auto guest = Must(Allocator::Create(TestGpu().AllocatorOptions()));
    Must(guest->AttachStream(nullptr));
    for (Stream stream : {Stream{nullptr}, CU_STREAM_PER_THREAD}) {
      Must(guest->Free(Must(guest->Allocate(20 * kMiB, stream))));
    }
    Must(guest->FreeSync(Must(AllocateDedicated(*guest, kMiB))));
    Must(guest->Summary());
    Must(guest->Trim());
    EXPECT_EQ(CurrentContext(), nullptr);
    guest.reset();
    EXPECT_EQ(CurrentContext(), nullptr);
  }).get();
  EXPECT_NE(CurrentContext(), nullptr);
}

TEST_F(LifeCycleTest, TheThreadsCaptureModeIsPutBack) {
  Start(kGiB);
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  MUST_CUDA(cuThreadExchangeStreamCaptureMode, &mode);
  Drop(Keep(20 * kMiB));
  Must(allocator().Trim());
  MUST_CUDA(cuThreadExchangeStreamCaptureMode, &mode);
  EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

TEST_F(LifeCycleTest, ItStartsNoThreadPrintsNothingAndLeavesNoFileOpen) {
  Sim();  // A real driver starts threads and opens files of its own.
  const auto entries = [](const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  };
  const auto threads = entries("/proc/self/task");
  const auto files = entries("/proc/self/fd");
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  Start(256 * kMiB);
  Checkerboard(8, 32 * kMiB);
  void* block = Keep(128 * kMiB);
  EXPECT_FALSE(allocator().Allocate(kGiB).ok());
  EXPECT_FALSE(allocator().Free(Offset(block, 1)).ok());
  EXPECT_LE(entries("/proc/self/task"), threads);
  Stop();
  EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(entries("/proc/self/fd"), files);
}

TEST_F(LifeCycleTest, ATrimOnAnotherDeviceWaitsThereAndKeepsTheCurrentOne) {
  Must(Sim().Configure("devices=2"));
  Start(kGiB);
  Keep(32 * kMiB);
  const auto second_gpu = Must(tool::Gpu::OpenDriver(TestGpu().driver_path(), 1));
  const auto second = Must(Allocator::Create(second_gpu->AllocatorOptions()));
  void* block = Must(second->Allocate(64 * kMiB));
  Must(second_gpu->LaunchWrite(block, 64 * kMiB, nullptr));
  Must(TestGpu().MakeCurrent());
  CUcontext current = CurrentContext();
  EXPECT_EQ(Count("physical_bytes.1"), 64 * kMiB);

  Must(second->Free(block));
  Must(second->Trim());
  EXPECT_EQ(Count("physical_bytes.1"), 0U);
  EXPECT_EQ(CurrentContext(), current);
  EXPECT_EQ(TRY_CUDA(cuStreamQuery, nullptr), CUDA_ERROR_NOT_READY) << "device 0 was waited for";
}

TEST_F(LifeCycleTest, AChildForkedWhileAThreadIsInsideGetsErrorsAndNoHang) {
  Start(kGiB);
  Stream stream = NewAttachedStream();
  void* block = Keep(kMiB, stream);
  void* raw_block = Keep(kMiB);
  auto buffer = Must(GrowableBuffer::Create(allocator(), kGiB));
  Must(buffer->Resize(kMiB, stream));
  std::promise<void> inside;
  std::promise<void> forked;
  bool held = false;
  const DriverHook hold([&](std::string_view function) {
    if (function != "cuMemSetAccess" || std::exchange(held, true)) return;
    inside.set_value();
    forked.get_future().wait();
  });
  auto miss = std::async(std::launch::async, [&] { return allocator().Allocate(64 * kMiB); });
  inside.get_future().wait();

  InForkedChild([&] {
    EXPECT_OK(allocator().Free(block));
    EXPECT_OK(allocator().Free(raw_block, stream));
    EXPECT_OK(allocator().FreeSync(block));
    EXPECT_OK(allocator().DetachStream(stream));
    EXPECT_ERROR(allocator().Allocate(kKiB, stream), kFailedPrecondition, "forked");
    EXPECT_ERROR(allocator().Trim(), kFailedPrecondition, "forked");
    EXPECT_ERROR(allocator().Summary(), kFailedPrecondition, "forked");
    EXPECT_ERROR(buffer->Resize(0), kFailedPrecondition, "forked");
    EXPECT_ERROR(TryToCreate(), kUnavailable, "forked");
    EXPECT_EQ(stats().live_bytes, 0U);
    buffer.reset();
    allocator_.reset();
  });
  forked.set_value();
  EXPECT_OK(miss.get());
}

// These run in a new process, in which CUDA has not started.
class FreshProcessTest : public testing::Test {
 protected:
  FreshProcessTest() { testing::GTEST_FLAG(death_test_style) = "threadsafe"; }
};

TEST_F(FreshProcessTest, AChildForkedBeforeTheFirstAllocatorWorks) {
  const auto program = [] {
    const Options options = Must(ParseOptions("budget=1GiB"));
    InForkedChild([&] {
      const auto allocator = Must(Allocator::Create(TestGpu().AllocatorOptions(options)));
      Patterns patterns;
      patterns.Write(Must(allocator->Allocate(20 * kMiB)), 20 * kMiB, nullptr);
      patterns.Verify();
    });
    _exit(HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}

// Static destructors and the driver's own shutdown run in an order that nobody controls.
[[noreturn]] void ExitInThisOrder(const std::string& order) {
  static Allocator* allocator = Must(Allocator::Create(TestGpu().AllocatorOptions())).release();
  static Stream stream = Must(TestGpu().CreateStream()).release();
  Must(allocator->AttachStream(stream));
  static void* const blocks[] = {Must(allocator->Allocate(kGiB, stream)),
                                 Must(allocator->Allocate(kMiB)),
                                 Must(AllocateDedicated(*allocator, kMiB))};
  static GrowableBuffer* buffer = Must(GrowableBuffer::Create(*allocator, kGiB)).release();
  Must(buffer->Resize(kMiB));
  Must(TestGpu().LaunchWrite(blocks[0], kGiB, stream));

  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile the reverse view.
  for (auto step = order.rbegin(); step != order.rend(); ++step) {
    if (*step == 'S') std::atexit([] { Sim().shutdown(); });
    if (*step == 'B') std::atexit([] { delete buffer; });
    if (*step == 'D') std::atexit([] { delete allocator; });
    if (*step != 'F') continue;
    std::atexit([] {
      const auto check = [](const absl::Status& status) {
        if (!status.ok() && !absl::IsUnavailable(status)) _exit(1);
      };
      for (void* block : blocks) check(allocator->Free(block));
      check(allocator->DetachStream(stream));
    });
  }
  std::exit(0);
}

TEST_F(FreshProcessTest, ExitIsSilentInEveryOrderOfFreesDestructorsAndDriverShutdown) {
  Sim();
  std::string order = "BDFS";  // The buffer's end, the allocator's, the frees, the shutdown.
  do {
    if (order.find('F') > order.find('D')) continue;
    EXPECT_EXIT(ExitInThisOrder(order), testing::ExitedWithCode(0), "^$") << order;
  } while (std::next_permutation(order.begin(), order.end()));
}

}  // namespace
}  // namespace unfrag::test
