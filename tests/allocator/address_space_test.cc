// Addresses run out too: their use is bounded, they are recycled, and the error says so.

#include <cstdlib>
#include <random>

#include "tests/support/device_fixture.h"

namespace unfrag::test {
namespace {

using AddressSpaceTest = DeviceTest;

TEST_F(AddressSpaceTest, ThousandsOfStreamsShareOneRange) {
  Start(8 * kGiB);
  Keep(2 * kMiB);
  const uint64_t reserved = stats().address_bytes;
  for (int i = 0; i < 2000; ++i) Keep(2 * kMiB, NewRawStream());
  EXPECT_EQ(stats().address_bytes, reserved);
  EXPECT_LE(Physical(), 2001 * (2 * kMiB) + 16 * kMiB);
}

TEST_F(AddressSpaceTest, ThousandsOfPoolsFitOnTheDeviceAndGiveTheirAddressesBack) {
  Start(32 * kGiB);  // Each pool holds a chunk of its own.
  std::vector<std::pair<PoolId, void*>> pools(2000);
  for (auto& [pool, block] : pools) {
    pool = Must(allocator().CreatePool());
    block = Keep(2 * kMiB, nullptr, {.pool = pool});
  }
  EXPECT_LE(stats().address_bytes, 1024 * kGiB);
  for (const auto& [pool, block] : pools) {
    Drop(block);
    Must(allocator().ReleasePool(pool));
  }
  Must(allocator().Trim());
  EXPECT_EQ(stats().address_bytes, 0U);
}

TEST_F(AddressSpaceTest, PoolsThatComeAndGoReuseASmallAddressSpace) {
  Must(Sim().Configure("address_space=4GiB"));
  Start(kGiB);
  for (int i = 0; i < 2000; ++i) {
    const PoolId pool = Must(allocator().CreatePool());
    Drop(Keep(2 * kMiB, nullptr, {.pool = pool}));
    Must(allocator().ReleasePool(pool));
  }
  EXPECT_EQ(stats().live_blocks, 0U);
}

// Set UNFRAG_TEST_REMAPS for a longer run.
TEST_F(AddressSpaceTest, EndlessRemappingStaysWithinTheFirstReservation) {
  constexpr uint64_t kChunk = 16 * kMiB;
  constexpr uint64_t kChunks = 64;
  Start(kChunks * kChunk, "chunk=16MiB");
  Stream stream = NewAttachedStream();
  const char* wanted = std::getenv("UNFRAG_TEST_REMAPS");
  const uint64_t remaps = wanted != nullptr ? std::strtoull(wanted, nullptr, 10) : 3000;
  std::mt19937 random(1);
  std::vector<void*> blocks = {Keep(kChunk, stream)};
  const uint64_t reserved = stats().address_bytes;
  for (uint64_t done = 0, step = 1; done < remaps; ++step) {
    const uint64_t bytes = (1 + random() % 12) * kChunk;
    while (stats().live_bytes + bytes > kChunks * kChunk) {
      std::swap(blocks[random() % blocks.size()], blocks.back());
      Drop(blocks.back());
      blocks.pop_back();
    }
    const uint64_t moved = stats().remapped_bytes;
    blocks.push_back(Keep(bytes, stream));
    done += stats().remapped_bytes > moved ? 1 : 0;
    if (step % 32 == 0) patterns().Verify();
    ASSERT_EQ(stats().address_bytes, reserved);
    ASSERT_LE(stats().stale_mappings, reserved / kChunk);
  }
  Finish();  // A trim that has no chunk to give back does not wait.
  Must(allocator().Trim());
  EXPECT_EQ(stats().stale_mappings, 0U);
}

TEST_F(AddressSpaceTest, SmallerReservationsAreTriedWhenLargeOnesAreRefused) {
  Must(Sim().Configure("max_reservation=8GiB"));
  Start(24 * kGiB);
  Checkerboard(24, kGiB);
  Keep(8 * kGiB);
  Keep(4 * kGiB);
  EXPECT_EQ(Physical(), 24 * kGiB);
}

TEST_F(AddressSpaceTest, ABlockLargerThanAnyReservationIsAnAddressError) {
  Must(Sim().Configure("max_reservation=8GiB"));
  Start(24 * kGiB);
  Keep(kGiB);
  EXPECT_ERROR(allocator().Allocate(9 * kGiB), kResourceExhausted, "address space");
  Keep(8 * kGiB);
}

TEST_F(AddressSpaceTest, AFullAddressSpaceIsNamedAndRecovers) {
  Must(Sim().Configure("address_space=1GiB"));
  Start(4 * kGiB);
  void* block = Keep(768 * kMiB);
  EXPECT_ERROR(allocator().Allocate(512 * kMiB), kResourceExhausted, "address space");
  Drop(block);
  Keep(kGiB);
}

TEST_F(AddressSpaceTest, OneArenaDoesNotHoardASmallAddressSpace) {
  Must(Sim().Configure("address_space=4GiB"));
  Start(kGiB);
  Keep(64 * kMiB);
  Keep(kKiB);
  Keep(64 * kMiB, nullptr, {.pool = Must(allocator().CreatePool())});
  EXPECT_EQ(stats().live_blocks, 3U);
}

}  // namespace
}  // namespace unfrag::test
