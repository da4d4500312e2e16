// Eight threads make every kind of call at once, on a device that is too small for them all.

#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <deque>
#include <future>
#include <mutex>
#include <random>
#include <thread>

#include "tests/support/device_fixture.h"
#include "unfrag/growable_buffer.h"
#include "unfrag/sharing.h"
#include "unfrag/sleep.h"

namespace unfrag::test {
namespace {

constexpr uint64_t kStressCapacity = 768 * kMiB;

// What the threads have in common.
struct Commons {
  Allocator& allocator;
  std::mutex mutex;
  std::vector<void*> orphans;  // For any thread to free.
};

class Worker {
 public:
  Worker(Commons& commons, unsigned seed, Stream attached, Stream raw)
      : commons_(commons),
        allocator_(commons.allocator),
        random_(seed),
        streams_{attached, raw, CU_STREAM_PER_THREAD},
        buffer_(Must(GrowableBuffer::Create(allocator_, kGiB))) {}

  void Run(int steps) {
    constexpr std::array kRareActions = {
        &Worker::ResizeBuffer,  &Worker::SleepAndWake,    &Worker::Share,   &Worker::CaptureAGraph,
        &Worker::UseANewStream, &Worker::ChangeFootprint, &Worker::Inspect, &Worker::Wait};
    Must(TestGpu().MakeCurrent());
    for (int step = 0; step < steps; ++step) {
      if (Chance(8)) (this->*kRareActions[random_() % kRareActions.size()])();
      blocks_.size() < 1 + random_() % 16 ? AllocateOne() : FreeOne();
    }
    while (!blocks_.empty()) FreeOne();
    Wait();
  }

 private:
  bool Chance(unsigned one_in) { return random_() % one_in == 0; }
  uint64_t AnySize() { return 1 + random_() % (Chance(2) ? kMiB : 48 * kMiB); }
  Stream AnyStream() { return streams_[Chance(2) ? 0 : random_() % streams_.size()]; }

  // Other threads may have taken the memory, or be capturing. Any other error is a failure.
  bool Granted(const absl::Status& status) {
    if (absl::IsResourceExhausted(status) ||
        (absl::IsFailedPrecondition(status) && Mentions(status.ToString(), "captured"))) {
      return false;
    }
    Must(status);
    return true;
  }

  void* NewBlock(Stream stream, const AllocateOptions& options = {}) {
    const uint64_t bytes = AnySize();
    const absl::StatusOr<void*> block = allocator_.Allocate(bytes, stream, options);
    if (!Granted(block.status())) return nullptr;
    patterns_.Write(*block, bytes, stream);
    return *block;
  }

  void CheckAndFree(void* block, Stream stream) {
    if (block == nullptr) return;
    patterns_.Read(block, stream);
    patterns_.Forget(block);
    Must(Chance(2) ? allocator_.Free(block) : allocator_.Free(block, stream));
  }

  void AllocateOne() {
    Stream stream = AnyStream();
    const AllocateOptions unusual = {.alignment = 64 * kKiB, .tag = "tagged"};
    if (void* block = NewBlock(stream, Chance(8) ? unusual : AllocateOptions())) {
      blocks_.emplace_back(block, stream);
    }
  }

  void FreeOne() {
    std::swap(blocks_[random_() % blocks_.size()], blocks_.back());
    const auto [block, stream] = blocks_.back();
    blocks_.pop_back();
    if (Chance(4)) {
      Stream reader = AnyStream();
      OrderAfter(reader, stream);
      patterns_.Read(block, reader);
      Must(allocator_.RecordUse(block, reader));
    }
    if (!Chance(4)) return CheckAndFree(block, stream);
    patterns_.Read(block, stream);
    patterns_.Forget(block);
    Must(allocator_.Free(SwapOrphan(block)));
  }

  void* SwapOrphan(void* block) {
    const std::lock_guard lock(commons_.mutex);
    return std::exchange(commons_.orphans[random_() % commons_.orphans.size()], block);
  }

  void ResizeBuffer() {
    if (buffer_->size() != 0) patterns_.Read(buffer_->data(), streams_[0]);
    if (Chance(4)) buffer_ = Must(GrowableBuffer::Create(allocator_, kGiB));
    Granted(buffer_->Resize(Chance(4) ? 0 : AnySize(), streams_[0]));
    patterns_.Write(buffer_->data(), buffer_->size(), streams_[0]);
  }

  void SleepAndWake() {
    const PoolId pool = Must(allocator_.CreatePool());
    void* block = NewBlock(streams_[0], {.pool = pool});
    if (Granted(Sleep(allocator_, pool, Contents::kKeep)) && !Granted(Wake(allocator_, pool))) {
      Must(allocator_.Free(block));
    } else {
      CheckAndFree(block, streams_[0]);
    }
    Must(allocator_.ReleasePool(pool));
  }

  void Share() {
    const absl::StatusOr<void*> block = AllocateDedicated(allocator_, kMiB, streams_[1]);
    if (!Granted(block.status())) return;
    int ends[2] = {};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    Must(Export(allocator_, *block, ends[0]));
    Must(allocator_.Free(*block));
    EXPECT_EQ(Must(ImportedBlock::Import(allocator_, ends[1]))->size(), kMiB);
    for (const int end : ends) close(end);
  }

  void CaptureAGraph() {
    const PoolId pool = Must(allocator_.CreatePool());
    Must(allocator_.BeginCapture(streams_[0], pool));
    MUST_CUDA(cuStreamBeginCapture, streams_[0], CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    Must(allocator_.Free(NewBlock(streams_[0])));
    const Graph graph(streams_[0]);
    Must(allocator_.EndCapture(streams_[0]));
    Must(allocator_.ReleasePool(pool));
    graph.Launch(streams_[0]);
  }

  void UseANewStream() {
    const auto stream = Must(TestGpu().CreateStream());
    Must(allocator_.AttachStream(stream.get()));
    void* block = NewBlock(stream.get());
    if (block != nullptr) Must(allocator_.RecordUse(block, streams_[0]));
    Must(allocator_.DetachStream(stream.get()));
    Must(allocator_.Free(block));
  }

  void ChangeFootprint() {
    Must(allocator_.Trim(random_() % kStressCapacity));
    Granted(allocator_.Reserve(random_() % kStressCapacity));
    Must(allocator_.SetBudget(kStressCapacity - random_() % (128 * kMiB)));
    const absl::StatusOr<void*> block = allocator_.AllocateSync(AnySize());
    if (Granted(block.status()) && !Granted(allocator_.FreeSync(*block))) {
      Must(allocator_.Free(*block, streams_[0]));
    }
  }

  void Inspect() {
    const Usage usage = Must(allocator_.TakeSnapshot()).usage;
    EXPECT_LE(usage.stranded_bytes, kStressCapacity);
    EXPECT_LE(allocator_.GetStats().physical_bytes, kStressCapacity);
    Must(allocator_.Summary());
    Must(allocator_.Audit());
    allocator_.SetHistoryLimit(Chance(2) ? 0 : 64);
    EXPECT_LE(allocator_.History().size(), 64U);
    allocator_.MarkStep();
    allocator_.ResetPeaks();
  }

  void Wait() {
    for (Stream stream : streams_) Must(TestGpu().Synchronize(stream));
    patterns_.Compare();
  }

  Commons& commons_;
  Allocator& allocator_;
  std::mt19937 random_;
  const std::array<Stream, 3> streams_;
  Patterns patterns_;
  std::vector<std::pair<void*, Stream>> blocks_;
  std::unique_ptr<GrowableBuffer> buffer_;
};

using ThreadsTest = DeviceTest;

TEST_F(ThreadsTest, EightThreadsMakeEveryCallAtOnce) {
  for (const char* options : {"", "reuse=declared_streams,release_threshold=256MiB"}) {
    Start(kStressCapacity, options);
    Commons commons = {.allocator = allocator(), .orphans = std::vector<void*>(4)};
    {
      std::deque<Worker> workers;
      for (unsigned seed = 0; seed < 8; ++seed) {
        workers.emplace_back(commons, seed, NewAttachedStream(), NewRawStream());
      }
      std::vector<std::future<void>> threads;
      threads.reserve(workers.size());
      for (Worker& worker : workers) {
        threads.push_back(std::async(std::launch::async, &Worker::Run, &worker, 600));
      }
      for (std::future<void>& thread : threads) thread.get();
    }

    for (void* orphan : commons.orphans) Must(allocator().Free(orphan));
    EXPECT_GT(stats().remapped_bytes, 0U);
    EXPECT_EQ(usage().live_bytes, 0U);
    Finish();
    Must(allocator().SetBudget(kStressCapacity));
    Keep(kStressCapacity);
    StartOver();
  }
}

TEST_F(ThreadsTest, OfTwoThreadsThatFreeOneBlockExactlyOneSucceeds) {
  Start(kGiB);
  Stream raw = NewRawStream();
  void* block = Must(allocator().Allocate(kMiB, raw));
  absl::Status meanwhile;
  const DriverHook hook([&](std::string_view function) {
    if (function != "cuEventRecord") return;
    meanwhile = std::async(std::launch::async, [&] { return allocator().Free(block); }).get();
  });
  EXPECT_OK(allocator().Free(block));
  EXPECT_ERROR(meanwhile, kInvalidArgument, "freed already");
}

TEST_F(ThreadsTest, AHitCannotTakeWhatAnotherThreadsMissHasClaimed) {
  Start(kGiB, "budget=160MiB");
  Stream stream = NewAttachedStream();
  Checkerboard(10, 16 * kMiB, stream);
  void* meanwhile = nullptr;
  const DriverHook hook([&](std::string_view function) {
    if (function != "cuMemMap" || meanwhile != nullptr) return;
    meanwhile = std::async(std::launch::async, [&] {
                  return Must(allocator().Allocate(16 * kMiB, stream));
                }).get();
  });
  Keep(64 * kMiB, stream);
  patterns().Write(meanwhile, 16 * kMiB, stream);
}

// Were it taken for lag, the streams would poll and remap from then on.
TEST_F(ThreadsTest, AFreeDuringAnotherThreadsMissIsNoSignThatStreamsCompete) {
  Must(Sim().Configure("lag=none"));
  Start(8 * kGiB);
  Stream first = NewAttachedStream();
  Stream second = NewAttachedStream();
  void* block = Must(allocator().Allocate(512 * kMiB, first));
  {
    const DriverHook hook([&](std::string_view function) {
      if (function != "cuMemGetInfo" || block == nullptr) return;
      std::thread([&] { EXPECT_OK(allocator().Free(std::exchange(block, nullptr))); }).join();
    });
    Keep(64 * kMiB, second);
  }
  ASSERT_EQ(block, nullptr);
  Drop(Keep(64 * kMiB, second));
  const uint64_t misses = stats().misses;
  // Each is larger than the last, and fits only with the settled memory beside it.
  for (uint64_t bytes = 128 * kMiB; bytes <= 512 * kMiB; bytes += 64 * kMiB)
    Must(allocator().Free(Must(allocator().Allocate(bytes, second))));
  EXPECT_EQ(stats().misses, misses);
}

TEST_F(ThreadsTest, AnotherThreadsHitsDoNotFailARequestThatFits) {
  Start(64 * kMiB, "stream_waits=off");
  Stream busy = NewAttachedStream();
  Stream needy = NewAttachedStream();
  const auto use_and_free = [&](uint64_t bytes) {
    void* block = Must(allocator().Allocate(bytes, busy));
    Sim().launch(busy, reinterpret_cast<uint64_t>(block), bytes, UNFRAG_SIM_WRITE);
    EXPECT_OK(allocator().Free(block));
  };
  use_and_free(64 * kMiB);
  // Each of this thread's waits is spoilt, unless the hit is held back.
  std::vector<std::future<void>> hits;
  const DriverHook hook([&, waiter = std::this_thread::get_id()](std::string_view function) {
    if (function != "cuEventSynchronize" || std::this_thread::get_id() != waiter) return;
    hits.push_back(std::async(std::launch::async, use_and_free, 4 * kMiB));
    hits.back().wait_for(std::chrono::milliseconds(100));
  });
  const absl::StatusOr<void*> block = allocator().Allocate(32 * kMiB, needy);
  EXPECT_FALSE(hits.empty());
  hits.clear();
  EXPECT_OK(allocator().Free(Must(block)));
}

}  // namespace
}  // namespace unfrag::test
