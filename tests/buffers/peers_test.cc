#include "tests/buffers/importer.h"
#include "tests/buffers/peer.h"
#include "tests/support/device_fixture.h"
#include "unfrag/growable_buffer.h"
#include "unfrag/sharing.h"
#include "unfrag/sleep.h"

namespace unfrag::test {
namespace {

class PeersTest : public DeviceTest {
 protected:
  void StartWithPeer(uint64_t capacity) {
    if (TestGpu().simulator() != nullptr) Must(Sim().Configure("devices=2"));
    int capable = 0;
    if (TRY_CUDA(cuDeviceCanAccessPeer, &capable, 1, TestGpu().ordinal()) != CUDA_SUCCESS ||
        capable == 0) {
      Skip("this test needs GPU 1 as a peer");
    }
    Start(capacity);
  }
};

TEST_F(PeersTest, AccessCoversPresentFutureAndRemappedBlocks) {
  StartWithPeer(kGiB);
  Must(allocator().SetBudget(258 * kMiB));  // A full device would give chunks back to the reserve.
  const std::vector<void*> survivors = Checkerboard(8, 32 * kMiB);
  EXPECT_FALSE(PeerReaches(survivors[0], 32 * kMiB));
  Drop(Keep(128 * kMiB));  // Leaves old mappings that can come back with no driver call.
  for (int twice = 0; twice < 2; ++twice) Must(allocator().EnablePeerAccess(1));

  for (void* block : survivors) EXPECT_TRUE(PeerReaches(block, 32 * kMiB));
  EXPECT_TRUE(PeerReaches(Keep(kKiB), kKiB));
  void* remapped = Keep(128 * kMiB, nullptr, {.pool = Must(allocator().CreatePool())});
  EXPECT_TRUE(PeerReaches(remapped, 128 * kMiB));
  Drop(remapped);
  const uint64_t maps = stats().driver.map;
  EXPECT_TRUE(PeerReaches(Keep(128 * kMiB), 128 * kMiB));
  EXPECT_EQ(stats().driver.map, maps) << "the old mappings should have been revived";
}

TEST_F(PeersTest, AccessCoversEveryKindOfBuffer) {
  StartWithPeer(kGiB);
  const PoolId pool = Must(allocator().CreatePool());
  void* sleeper = Keep(20 * kMiB, nullptr, {.pool = pool});
  Must(Sleep(allocator(), pool, Contents::kKeep));
  Must(allocator().EnablePeerAccess(1));
  Must(Wake(allocator(), pool));
  EXPECT_TRUE(PeerReaches(sleeper, 20 * kMiB));
  EXPECT_TRUE(PeerReaches(Must(AllocateDedicated(allocator(), 20 * kMiB)), 20 * kMiB));
  const auto buffer = Must(GrowableBuffer::Create(allocator(), kGiB));
  Must(buffer->Resize(40 * kMiB));
  EXPECT_TRUE(PeerReaches(buffer->data(), 40 * kMiB));
}

TEST_F(PeersTest, AccessCoversPresentAndFutureImports) {
  StartWithPeer(kGiB);
  const SocketPair sockets;
  const auto import = [&] {
    Must(Export(allocator(), Keep(20 * kMiB), sockets.ours.get()));
    return Must(ImportedBlock::Import(allocator(), sockets.theirs.get()));
  };
  const auto earlier = import();
  import().reset();
  EXPECT_FALSE(PeerReaches(earlier->data(), 20 * kMiB));
  Must(allocator().EnablePeerAccess(1));
  EXPECT_TRUE(PeerReaches(earlier->data(), 20 * kMiB));
  EXPECT_TRUE(PeerReaches(import()->data(), 20 * kMiB));
}

TEST_F(PeersTest, ADeclaredUseOnAPeersStreamIsWaitedFor) {
  StartWithPeer(64 * kMiB);
  Must(allocator().EnablePeerAccess(1));
  const auto peer = Must(tool::Gpu::OpenDriver(TestGpu().driver_path(), 1));
  const auto theirs = Must(peer->CreateStream());
  Must(TestGpu().MakeCurrent());
  for (const bool trim : {false, true}) {
    void* block = Must(allocator().AllocateSync(64 * kMiB));
    Must(peer->LaunchWrite(block, 64 * kMiB, theirs.get()));
    Must(allocator().RecordUse(block, theirs.get()));
    Must(allocator().Free(block, nullptr));
    if (trim) Must(allocator().Trim());
    Drop(Keep(64 * kMiB));
  }
  Stop();  // Its events on the peer must go before that context does.
}

TEST_F(PeersTest, APeerThatIsMissingOrUnableIsRefused) {
  Start(kGiB);
  Keep(kMiB);
  EXPECT_OK(allocator().EnablePeerAccess(allocator().device()));
  for (const int device : {-1, 99}) {
    EXPECT_ERROR(allocator().EnablePeerAccess(device), kInvalidArgument, "no CUDA device");
  }
  Must(Sim().Configure("devices=2,peers=no"));
  EXPECT_ERROR(allocator().EnablePeerAccess(1), kUnimplemented, "no peer access");
  Keep(20 * kMiB);
}

}  // namespace
}  // namespace unfrag::test
