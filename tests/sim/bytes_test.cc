#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "tests/sim/client.h"

namespace unfrag::sim {
namespace {

constexpr uint32_t kPoisonWord = 0xDBDBDBDB;
constexpr auto kByDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

class Bytes : public Client {
 protected:
  static CUmemGenericAllocationHandle CreateExportable() {
    CUmemAllocationProp properties = Properties();
    properties.requestedHandleTypes = kByDescriptor;
    return Create(kPage, properties);
  }

  static CUmemGenericAllocationHandle Import(intptr_t descriptor) {
    CUmemGenericAllocationHandle handle = 0;
    CU(cuMemImportFromShareableHandle(&handle, reinterpret_cast<void*>(descriptor), kByDescriptor));
    return handle;
  }
};

TEST_F(Bytes, NewMemoryIsPoisonedAndBytesFollowTheirPage) {
  const CUmemGenericAllocationHandle handle = Create();
  const CUdeviceptr first = MapAlone(handle);
  EXPECT_EQ(WordAt(first), kPoisonWord);
  CU(cuMemsetD32(first, 0x01020304, kPage / 4));
  CU(cuCtxSynchronize());
  CU(cuMemUnmap(first, kPage));
  EXPECT_EQ(WordAt(MapAlone(handle) + 1), 0x04010203U);
}

TEST_F(Bytes, TheHostCannotTouchDeviceAddresses) {
  const CUdeviceptr address = UsablePages();
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  // The kernel's answer to a bad address is an error, where the process's own would be a crash.
  EXPECT_EQ(syscall(SYS_write, ends[1], address, 1), -1);
  EXPECT_EQ(errno, EFAULT);
  for (int end : ends) close(end);
}

TEST_F(Bytes, RandomFillsAndCopiesMatchAFlatArray) {
  constexpr size_t kSize = 300'000;
  const CUdeviceptr base = UsablePages(2) + kPage - kSize / 2;
  std::vector<uint8_t> model(kSize, 0xDB);
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const size_t size = 4 * (1 + random() % (round % 10 == 0 ? 18'000 : 50));
    const size_t half = round % 8 < 4 ? 0 : kSize / 2;
    const size_t to = kSize / 4 + random() % (kSize / 2 - size);
    const uint32_t word = random();
    if (round % 4 == 0) {
      CU(cuMemsetD8(base + to, word, size));
      std::memset(&model[to], static_cast<uint8_t>(word), size);
    } else if (round % 4 == 1) {
      CU(cuMemsetD32(base + to / 4 * 4, word, size / 4));
      for (size_t i = 0; i < size; i += 4) std::memcpy(&model[to / 4 * 4 + i], &word, 4);
    } else if (round % 4 == 2) {
      std::generate_n(&model[to], size / 2, random);
      CU(cuMemcpyHtoD(base + to, &model[to], size));
    } else {
      const size_t length = kSize / 4 - word % 1000;
      const size_t from = kSize / 4 + half / 2 + word % 7;
      const size_t target = half == 0 ? kSize / 2 + 11 : 3;
      CU(cuMemcpyDtoD(base + target, base + from, length));
      std::memmove(&model[target], &model[from], length);
    }
  }
  std::vector<uint8_t> actual(kSize);
  CU(cuMemcpyDtoH(actual.data(), base, kSize));
  EXPECT_TRUE(actual == model);
}

TEST_F(Bytes, AWholeDeviceCanBeFilledAndCopied) {
  const CUdeviceptr address = MapAlone(Create(80 * kGiB), 80 * kGiB);
  CU(cuMemsetD8(address, 7, 40 * kGiB));
  CU(cuMemcpyDtoD(address + 40 * kGiB, address, 40 * kGiB));
  EXPECT_EQ(WordAt(address + 80 * kGiB - 4), 0x07070707U);
  EXPECT_EQ(Count("copied_bytes"), 40 * kGiB + 4);
}

TEST_F(Bytes, CopiesStayInAccessibleMappingsOfOneReservation) {
  const CUdeviceptr address = UsablePages(2);
  const CUdeviceptr neighbour = UsablePages();
  ASSERT_EQ(neighbour, address + 2 * kPage);
  CU(cuMemsetD8(address, 0, 2 * kPage));
  EXPECT_BREACH(34, kInvalid, cuMemsetD8(neighbour - 1, 0, 2));
  EXPECT_BREACH(34, kInvalid, cuMemsetD8(neighbour, 0, kPage + 1));
  EXPECT_BREACH(34, kInvalid, cuMemsetD8(neighbour, 0, SIZE_MAX));
  EXPECT_BREACH(34, kInvalid, cuMemsetD8(MapPages(1), 0, 1));
}

TEST_F(Bytes, AnotherDeviceNeedsAPeerCopy) {
  const CUdeviceptr near = UsablePages();
  const CUdeviceptr far = MapAlone(Create(kPage, Properties(1)), kPage, 1);
  EXPECT_BREACH(35, kInvalid, cuMemcpyDtoD(near, far, 4));
  CU(cuMemsetD32(near, 0, 1));
  CU(cuMemcpyPeer(near, contexts_[0], far, contexts_[1], 4));
  EXPECT_EQ(Count("pending_work"), 2);
  EXPECT_EQ(WordAt(near), kPoisonWord);
}

TEST_F(Bytes, PinnedMemoryIsCopiedLateAndPageableMemoryEarly) {
  const CUdeviceptr address = UsablePages();
  uint32_t* pinned = nullptr;
  CU(cuMemHostAlloc(reinterpret_cast<void**>(&pinned), 16, 0));
  uint32_t pageable = pinned[0] = pinned[1] = 1;
  CUstream stream = NewStream();
  CU(cuMemcpyHtoDAsync(address, pinned, 4, stream));
  CU(cuMemcpyHtoDAsync(address + 4, &pageable, 4, stream));
  CU(cuMemcpyDtoHAsync(pinned + 1, address, 4, stream));
  pageable = pinned[0] = 2;
  EXPECT_EQ(pinned[1], 1U);
  CU(cuStreamSynchronize(stream));
  EXPECT_EQ(pinned[1], 2U);
  EXPECT_EQ(WordAt(address + 4), 1U);
  CU(cuMemFreeHost(pinned));
}

TEST_F(Bytes, OnlyARequestedTypeExportsAndImportTakesAValue) {
  int descriptor = -1;
  EXPECT_BREACH(39, kInvalid,
                cuMemExportToShareableHandle(&descriptor, Create(), kByDescriptor, 0));
  CUmemGenericAllocationHandle handle = CreateExportable();
  const CUdeviceptr home = MapAlone(handle);
  CU(cuMemExportToShareableHandle(&descriptor, handle, kByDescriptor, 0));
  EXPECT_BREACH(39, kInvalid, cuMemImportFromShareableHandle(&handle, &descriptor, kByDescriptor));
  EXPECT_EQ(unfrag_sim_physical_address(MapAlone(Import(descriptor))),
            unfrag_sim_physical_address(home));
  close(descriptor);
}

TEST_F(Bytes, AnOpenExportKeepsItsMemory) {
  const CUmemGenericAllocationHandle handle = CreateExportable();
  int descriptors[2];
  for (int& out : descriptors) CU(cuMemExportToShareableHandle(&out, handle, kByDescriptor, 0));
  CU(cuMemRelease(handle));
  for (int descriptor : descriptors) {
    EXPECT_EQ(Count("physical_bytes"), kPage);
    close(descriptor);
  }
  EXPECT_EQ(Count("physical_bytes"), 0);
}

// Run as a second process by the next test, with the export as its standard input.
TEST_F(Bytes, DISABLED_Importer) {
  const CUdeviceptr address = MapAlone(Import(STDIN_FILENO));
  EXPECT_EQ(Count("physical_bytes"), 0);
  EXPECT_EQ(WordAt(address), 41U);
  EXPECT_EQ(WordAt(address + 4), kPoisonWord);
  CU(cuMemsetD32(address + kPage - 4, 42, 1));
  CU(cuCtxSynchronize());
}

TEST_F(Bytes, TwoProcessesShareRealBytes) {
  const CUmemGenericAllocationHandle handle = CreateExportable();
  const CUdeviceptr address = MapAlone(handle);
  CU(cuMemsetD32(address, 41, 1));
  CU(cuCtxSynchronize());
  int descriptor = -1;
  CU(cuMemExportToShareableHandle(&descriptor, handle, kByDescriptor, 0));

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, descriptor, STDIN_FILENO);
  const char* arguments[] = {"importer", "--gtest_filter=Bytes.DISABLED_Importer",
                             "--gtest_also_run_disabled_tests", "--gtest_brief=1", nullptr};
  pid_t child = 0;
  ASSERT_EQ(posix_spawn(&child, "/proc/self/exe", &actions, nullptr, const_cast<char**>(arguments),
                        environ),
            0);
  posix_spawn_file_actions_destroy(&actions);
  close(descriptor);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(WordAt(address + kPage - 4), 42U);

  // The importer released nothing, but it has gone.
  CU(cuMemUnmap(address, kPage));
  CU(cuMemRelease(handle));
  EXPECT_EQ(Count("physical_bytes"), 0);
}

}  // namespace
}  // namespace unfrag::sim
