#include "unfrag/sleep.h"

#include "tests/support/device_fixture.h"

namespace unfrag::test {
namespace {

class SleepTest : public DeviceTest {
 protected:
  struct Model {
    PoolId pool;
    std::vector<void*> weights;
    uint64_t bytes = 0;
  };

  // Holds 162 MiB, of which some is free between its blocks.
  Model LoadModel(Stream stream = nullptr) {
    Model model = {Must(allocator().CreatePool("model"))};
    void* gap = Keep(32 * kMiB, stream, {.pool = model.pool});
    for (const uint64_t bytes : {70 * kMiB + 4, uint64_t{100}, 50 * kMiB, 300 * kKiB}) {
      model.weights.push_back(Keep(bytes, stream, {.pool = model.pool}));
      model.bytes += bytes;
    }
    Drop(gap);
    return model;
  }

  void ForgetWeights(const Model& model) {
    for (void* block : model.weights) patterns().Forget(block);
  }
};

TEST_F(SleepTest, ASecondModelRunsInTheFirstOnesMemoryAndTheFirstWakesIntact) {
  Start(200 * kMiB);
  const Model first = LoadModel(NewAttachedStream());
  Must(Sleep(allocator(), first.pool, Contents::kKeep));
  EXPECT_EQ(Physical(), 0U);
  EXPECT_EQ(stats().live_bytes, 0U);
  EXPECT_EQ(stats().sleeping_bytes, first.bytes);

  Stream stream = NewRawStream();
  const Model second = LoadModel(stream);
  for (void* block : second.weights) Drop(block);
  Must(Wake(allocator(), first.pool));
  for (void* block : first.weights) patterns().Read(block, NewRawStream());
  EXPECT_EQ(stats().live_bytes, first.bytes);
  EXPECT_EQ(stats().sleeping_bytes, 0U);
}

TEST_F(SleepTest, TwoModelsTakeTurnsAgainAndAgain) {
  Start(200 * kMiB);
  const Model first = LoadModel();
  Must(Sleep(allocator(), first.pool, Contents::kKeep));
  const Model second = LoadModel();
  const Model* awake = &second;
  for (int turn = 0; turn < 3; ++turn) {
    Must(Sleep(allocator(), awake->pool, Contents::kKeep));
    awake = awake == &first ? &second : &first;
    Must(Wake(allocator(), awake->pool));
    for (void* block : awake->weights) patterns().Read(block, nullptr);
  }
  ForgetWeights(second);
}

TEST_F(SleepTest, DroppedContentsAreNotCopiedAndTheAddressesWorkAgain) {
  Start(200 * kMiB, "chunk=16MiB");
  const Model model = LoadModel();
  for (int twice = 0; twice < 2; ++twice) Must(Sleep(allocator(), model.pool, Contents::kDrop));
  for (int twice = 0; twice < 2; ++twice) Must(Wake(allocator(), model.pool));
  for (void* block : model.weights) {
    patterns().Write(block, Must(allocator().FindBlock(block)).bytes, NewRawStream());
  }
  EXPECT_EQ(Physical(), 130 * kMiB) << "only its blocks need memory";
  Keep(20 * kMiB, nullptr, {.pool = model.pool});
  EXPECT_EQ(Count("copied_bytes"), 0U);
}

TEST_F(SleepTest, AWakeThatDoesNotFitCanBeTriedAgain) {
  // First the large blocks do not fit, and then only the small ones.
  for (const uint64_t squatter_bytes : {96 * kMiB, 64 * kMiB}) {
    Start(192 * kMiB, "chunk=16MiB");
    const Model model = LoadModel();
    Must(Sleep(allocator(), model.pool, Contents::kKeep));
    void* squatter = Keep(squatter_bytes);
    EXPECT_ERROR(Wake(allocator(), model.pool), kResourceExhausted, "out of memory");
    EXPECT_EQ(Physical(), squatter_bytes);
    EXPECT_EQ(stats().sleeping_bytes, model.bytes);
    Must(allocator().Audit());
    Drop(squatter);
    Must(Wake(allocator(), model.pool));
    StartOver();
  }
}

TEST_F(SleepTest, ASleepingBlockCanBeFreedButNoneAllocated) {
  Start(200 * kMiB, "chunk=16MiB");
  const Model model = LoadModel(NewRawStream());
  Must(Sleep(allocator(), model.pool, Contents::kKeep));
  EXPECT_ERROR(allocator().Allocate(kKiB, nullptr, {.pool = model.pool}), kFailedPrecondition,
               "asleep");
  patterns().Forget(model.weights[0]);
  Must(allocator().Free(model.weights[0]));
  EXPECT_EQ(stats().sleeping_bytes, model.bytes - 70 * kMiB - 4);
  Must(allocator().Trim());
  Must(Wake(allocator(), model.pool));
  EXPECT_EQ(Physical(), 66 * kMiB);
}

TEST_F(SleepTest, APoolMayEndInItsSleep) {
  Start(200 * kMiB);
  const Model model = LoadModel();
  Must(Sleep(allocator(), model.pool, Contents::kKeep));
  Must(allocator().ReleasePool(model.pool));
  ForgetWeights(model);
  for (void* block : model.weights) Must(allocator().Free(block));
  Must(allocator().Trim());
  EXPECT_EQ(stats().address_bytes + stats().sleeping_bytes, 0U);
}

TEST_F(SleepTest, AGraphReplaysAfterItsPoolHasSlept) {
  Start(128 * kMiB);
  Stream stream = NewAttachedStream();
  const PoolId pool = Must(allocator().CreatePool());
  BeginCapture(stream, pool);
  void* scratch = Keep(64 * kMiB, stream);
  Must(allocator().Free(scratch));
  const auto graph = EndCapture(stream);
  graph->Launch(NewRawStream());

  Must(Sleep(allocator(), pool, Contents::kDrop));
  Drop(Keep(128 * kMiB, stream));
  Must(Wake(allocator(), pool));
  graph->Launch(NewRawStream());
  patterns().Verify();
  patterns().Forget(scratch);
}

TEST_F(SleepTest, APoolThatMustNotSleepSaysWhy) {
  Start(200 * kMiB);
  const Model model = LoadModel();
  const auto sleep = [&](PoolId pool) { return Sleep(allocator(), pool, Contents::kKeep); };
  EXPECT_ERROR(sleep(PoolId::kDefault), kInvalidArgument, "default pool");
  EXPECT_ERROR(sleep(PoolId{999}), kInvalidArgument, "pool 999");
  Must(allocator().PinPool(model.pool, Pin::kRegistration));
  EXPECT_ERROR(sleep(model.pool), kFailedPrecondition, "registered");
  Must(allocator().UnpinPool(model.pool, Pin::kRegistration));

  Must(sleep(model.pool));
  EXPECT_ERROR(allocator().PinPool(model.pool, Pin::kRegistration), kFailedPrecondition, "asleep");
  Stream stream = NewAttachedStream();
  EXPECT_ERROR(allocator().BeginCapture(stream, model.pool), kFailedPrecondition, "asleep");
  BeginCapture(stream, Must(allocator().CreatePool()));
  EXPECT_ERROR(Wake(allocator(), model.pool), kFailedPrecondition, "captured");
  EndCapture(stream);
  Must(Wake(allocator(), model.pool));
}

}  // namespace
}  // namespace unfrag::test
