// Each driver call that each kind of buffer makes fails in turn.

#include "tests/buffers/importer.h"
#include "tests/buffers/peer.h"
#include "tests/support/fault_fixture.h"
#include "unfrag/growable_buffer.h"
#include "unfrag/sharing.h"
#include "unfrag/sleep.h"

namespace unfrag::test {
namespace {

using BufferFaultTest = FaultTest;
INSTANTIATE_TEST_SUITE_P(, BufferFaultTest, testing::ValuesIn(kEveryFault),
                         testing::PrintToStringParamName());

TEST_P(BufferFaultTest, GrowingAndShrinking) {
  Sweep([&] {
    Start(96 * kMiB, "slack=0,wait_slack=0");
    Stream stream = NewRawStream();
    Checkerboard(4, 16 * kMiB, NewAttachedStream());
    auto buffer = Step([&] { return GrowableBuffer::Create(allocator(), kGiB); });
    const auto resize = [&](uint64_t bytes) {
      Step([&] { return buffer->Resize(bytes, stream); });
    };
    resize(20 * kMiB);
    patterns().Write(buffer->data(), 20 * kMiB, stream);
    for (int twice = 0; twice < 2; ++twice) {
      resize(64 * kMiB);
      void* tail = Offset(buffer->data(), 20 * kMiB);
      patterns().Write(tail, 44 * kMiB, stream);
      patterns().Forget(tail);
      resize(20 * kMiB);
      Drop(Keep(32 * kMiB));
    }
    patterns().Read(buffer->data(), stream);
    patterns().Forget(buffer->data());
    resize(0);
    Keep(64 * kMiB);
  });
}

TEST_P(BufferFaultTest, SleepingAndWaking) {
  Sweep([&] {
    Start(12 * kMiB, "chunk=4MiB");
    const PoolId pool = Must(allocator().CreatePool());
    Stream stream = NewAttachedStream();
    for (const uint64_t bytes : {kKiB, 3 * kMiB, 2 * kMiB}) Keep(bytes, stream, {.pool = pool});
    Step([&] { return Sleep(allocator(), pool, Contents::kKeep); });
    Step([&] { return allocator().Trim(); });
    EXPECT_EQ(Physical(), 0U);
    Drop(Keep(4 * kMiB, stream));
    Step([&] { return Wake(allocator(), pool); });
  });
}

TEST_P(BufferFaultTest, ADedicatedBlock) {
  Sweep([&] {
    Start(32 * kMiB);
    Stream stream = NewRawStream();
    Drop(Keep(16 * kMiB, stream));
    void* block = Step([&] { return AllocateDedicated(allocator(), 20 * kMiB, stream); });
    EXPECT_EQ(WordAt(block), 0U);
    patterns().Write(block, 20 * kMiB, stream);
    DropStep(block);
    Step([&] { return allocator().Trim(); });
    EXPECT_EQ(Physical() + stats().address_bytes, 0U);
  });
}

// Nothing in these allocates, or has a later chance to undo its work.
class SharingFaultTest : public FaultTest {};
INSTANTIATE_TEST_SUITE_P(, SharingFaultTest,
                         testing::Values(Fault::kOneCall, Fault::kThreeCalls, Fault::kOutOfMemory),
                         testing::PrintToStringParamName());

TEST_P(SharingFaultTest, ExportingAndImporting) {
  Sweep([&] {
    Start(8 * kMiB, "chunk=2MiB");
    void* block = Must(allocator().Allocate(3 * kMiB));
    const uint32_t seed = patterns().Write(block, 3 * kMiB, nullptr);
    const SocketPair sockets;  // Stays usable after a failure at either end.
    auto imported = Step([&]() -> absl::StatusOr<std::unique_ptr<ImportedBlock>> {
      absl::Status sent = Export(allocator(), block, sockets.ours.get());
      auto received = ImportedBlock::Import(allocator(), sockets.theirs.get());
      EXPECT_TRUE(sent.ok() || !received.ok());
      if (!sent.ok()) return sent;
      return received;
    });
    patterns().Expect(imported->data(), 3 * kMiB, seed);
    patterns().Read(imported->data(), nullptr);
    patterns().Forget(imported->data());
    Drop(block);
    Step([&] {
      imported.reset();
      return absl::OkStatus();
    });
    Must(allocator().Trim());
    EXPECT_EQ(Physical(), 0U);
  });
}

TEST_P(SharingFaultTest, EnablingPeerAccess) {
  Sweep([&] {
    Must(Sim().Configure("devices=2"));
    Start(64 * kMiB);
    const std::vector<void*> survivors = Checkerboard(4, 16 * kMiB);
    Drop(Keep(32 * kMiB));
    Step([&] { return allocator().EnablePeerAccess(1); });
    for (void* block : survivors) EXPECT_TRUE(PeerReaches(block, 16 * kMiB));
    const PoolId pool = Must(allocator().CreatePool());
    EXPECT_TRUE(PeerReaches(KeepStep(32 * kMiB, nullptr, {.pool = pool}), 32 * kMiB));
  });
}

}  // namespace
}  // namespace unfrag::test
