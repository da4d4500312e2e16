// Blocks in other processes.

#include "unfrag/sharing.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <filesystem>
#include <future>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "tests/buffers/importer.h"
#include "tests/support/device_fixture.h"
#include "unfrag/growable_buffer.h"
#include "unfrag/sleep.h"

namespace unfrag::test {
namespace {

class SharingTest : public DeviceTest {
 protected:
  // Gives the block a new pattern and sends it. Returns the pattern's seed.
  uint32_t Send(void* block, int socket) {
    const uint32_t seed =
        patterns().Write(block, Must(allocator().FindBlock(block)).bytes, nullptr);
    Finish();
    Must(Export(allocator(), block, socket));
    return seed;
  }
};

TEST_F(SharingTest, AnImporterKeepsItsBytesWhileTheOwnerFreesTrimsAndRefills) {
  Importer importer;
  for (const bool dedicated : {false, true}) {
    for (const uint64_t bytes : {uint64_t{160'000}, 50 * kMiB}) {
      Start(128 * kMiB);
      void* neighbour = Keep(bytes / 8);
      void* block = dedicated ? Must(AllocateDedicated(allocator(), bytes)) : Keep(bytes);
      const uint32_t seed = Send(block, importer.socket());
      EXPECT_EQ(importer.Import(), bytes);
      EXPECT_FALSE(importer.SeesPattern(seed + 1));

      Drop(neighbour);
      Drop(block);
      EXPECT_ERROR(allocator().Free(block), kInvalidArgument, "freed already");
      Must(allocator().Trim());
      std::vector<void*> refill;
      while (const uint64_t largest = Must(allocator().LargestAllocation())) {
        refill.push_back(Keep(largest));
      }
      Finish();
      EXPECT_TRUE(importer.SeesPattern(seed));
      EXPECT_EQ(stats().exported_bytes, bytes);

      importer.Release();
      for (void* filler : refill) Drop(filler);
      Keep(128 * kMiB);
      EXPECT_EQ(stats().exported_bytes, 0U);
      StartOver();
    }
  }
}

TEST_F(SharingTest, TheOwnerSeesWhatTheImporterWrites) {
  Start(kGiB);
  Importer importer;
  Keep(3 * kMiB);
  void* block = Keep(20 * kMiB);
  Keep(3 * kMiB);
  Send(block, importer.socket());
  importer.Import();
  patterns().Expect(block, 20 * kMiB, importer.WritePattern());
  importer.Release();
}

TEST_F(SharingTest, AnImporterThatDiesLeaksNothing) {
  for (const bool before_importing : {false, true}) {
    Start(kGiB);
    Importer importer;
    void* block = Keep(50 * kMiB);
    Send(block, importer.socket());
    if (!before_importing) importer.Import();
    Drop(block);
    importer.Kill();
    Must(allocator().Trim());
    EXPECT_EQ(Physical(), 0U);
    StartOver();
  }
}

TEST_F(SharingTest, ABlockIsHeldUntilItsLastImporterLetsGo) {
  Start(kGiB);
  Importer first;
  Importer second;
  void* block = Keep(16 * kMiB);
  const uint32_t seed = Send(block, first.socket());
  Must(Export(allocator(), block, second.socket()));
  Drop(block);
  for (Importer* importer : {&first, &second}) {
    Must(allocator().Trim());
    EXPECT_EQ(stats().physical_bytes, 16 * kMiB);
    importer->Import();
    EXPECT_TRUE(importer->SeesPattern(seed));
    importer->Release();
  }
  Must(allocator().Trim());
  EXPECT_EQ(Physical(), 0U);
}

TEST_F(SharingTest, ThousandsOfExportsTakeFewOpenFilesAndEndOneByOne) {
  constexpr size_t kBlocks = 2000;
  const auto open_files = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  Start(kGiB);
  const SocketPair sockets;
  const auto files_before = open_files();
  std::vector<std::unique_ptr<ImportedBlock>> imports;
  for (size_t i = 0; i < kBlocks; ++i) {
    void* block = Must(allocator().Allocate(512));
    Must(Export(allocator(), block, sockets.ours.get()));
    imports.push_back(Must(ImportedBlock::Import(allocator(), sockets.theirs.get())));
    Must(allocator().Free(block));
  }
  EXPECT_LT(open_files() - files_before, 32);

  for (size_t i = 0; i < kBlocks; i += 2) imports[i].reset();
  Must(allocator().Trim());
  EXPECT_EQ(stats().exported_bytes, kBlocks / 2 * 512);
  imports.clear();
  Must(allocator().Trim());
  EXPECT_EQ(Physical(), 0U);
  EXPECT_EQ(open_files(), files_before);
}

TEST_F(SharingTest, AnExportWithNoFileToSpareHoldsNothing) {
  Start(kGiB);
  const SocketPair sockets;
  void* block = Keep(kMiB);
  rlimit usual = {};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none = {0, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  const absl::Status status = Export(allocator(), block, sockets.ours.get());
  setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_ERROR(status, kResourceExhausted, "open files");
  EXPECT_EQ(stats().exported_bytes, 0U);
}

TEST_F(SharingTest, ABlockOfMoreChunksThanOneMessageCarriesArrivesWhole) {
  Start(kGiB, "chunk=2MiB");
  Importer importer;
  const uint32_t seed = Send(Keep(260 * kMiB), importer.socket());
  importer.Import();
  EXPECT_TRUE(importer.SeesPattern(seed));
}

TEST_F(SharingTest, AnExportDoesNotWaitForAnotherThreadsMissOrTrim) {
  Start(kGiB);
  void* block = Keep(20 * kMiB);
  std::vector<std::future<void>> transfers;
  const auto transfer = [&] {
    const SocketPair sockets;
    EXPECT_OK(Export(allocator(), block, sockets.ours.get()));
  };
  const DriverHook hook([&, busy = std::this_thread::get_id()](std::string_view function) {
    if (std::this_thread::get_id() != busy) return;
    if (function != "cuMemCreate" && function != "cuMemRelease") return;
    transfers.push_back(std::async(std::launch::async, transfer));
    EXPECT_EQ(transfers.back().wait_for(std::chrono::seconds(10)), std::future_status::ready);
  });
  Drop(Keep(4 * kMiB));
  const size_t during_the_miss = transfers.size();
  Must(allocator().Trim());
  EXPECT_GT(during_the_miss, 0U);
  EXPECT_GT(transfers.size(), during_the_miss);
  transfers.clear();
}

void SetTimeout(int socket, int option) {
  const timeval timeout = {.tv_usec = 50'000};
  ASSERT_EQ(setsockopt(socket, SOL_SOCKET, option, &timeout, sizeof(timeout)), 0);
}

TEST_F(SharingTest, TheSocketsTimeoutsHold) {
  Start(kGiB);
  void* block = Keep(kMiB);
  for (const int flags : {0, O_NONBLOCK}) {
    const SocketPair sockets;
    for (const int socket : {sockets.ours.get(), sockets.theirs.get()})
      fcntl(socket, F_SETFL, flags);
    SetTimeout(sockets.theirs.get(), SO_RCVTIMEO);
    EXPECT_ERROR(ImportedBlock::Import(allocator(), sockets.theirs.get()), kUnavailable,
                 "timed out");
    SetTimeout(sockets.ours.get(), SO_SNDTIMEO);
    absl::Status status;
    while (status.ok()) status = Export(allocator(), block, sockets.ours.get());
    EXPECT_ERROR(status, kUnavailable, "timed out");
  }
  usage();  // Looks for exports that have ended.
  EXPECT_EQ(stats().exported_bytes, 0U);
}

TEST_F(SharingTest, AnExportWaitsWhileTooManyDescriptorsAreInFlight) {
  constexpr int kExports = 40;  // Of 17 descriptors each.
  Start(kGiB, "chunk=2MiB");
  void* block = Keep(32 * kMiB);
  const SocketPair sockets;
  rlimit usual = {};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit few = {256, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  const absl::Cleanup restore = [&] { setrlimit(RLIMIT_NOFILE, &usual); };

  auto sending = std::async(std::launch::async, [&] {
    EXPECT_TRUE(DropAllCapabilities());  // This thread's. Root has no such limit.
    absl::Status status;
    for (int i = 0; i < kExports && status.ok(); ++i)
      status = Export(allocator(), block, sockets.ours.get());
    shutdown(sockets.ours.get(), SHUT_WR);
    return status;
  });
  sending.wait_for(std::chrono::milliseconds(200));  // Lets it run into the limit.
  int received = 0;
  while (ImportedBlock::Import(allocator(), sockets.theirs.get()).ok()) ++received;
  EXPECT_OK(sending.get());
  EXPECT_EQ(received, kExports);
}

TEST_F(SharingTest, APoolWithAnExportSleepsOnlyAfterItEnds) {
  Start(kGiB);
  const PoolId pool = Must(allocator().CreatePool());
  void* block = Keep(kMiB, nullptr, {.pool = pool});
  {
    const SocketPair sockets;
    Send(block, sockets.ours.get());
    EXPECT_ERROR(Sleep(allocator(), pool, Contents::kKeep), kFailedPrecondition, "exported");
  }
  Must(Sleep(allocator(), pool, Contents::kKeep));
  EXPECT_ERROR(Export(allocator(), block, SocketPair().ours.get()), kFailedPrecondition, "asleep");
  Must(Wake(allocator(), pool));
}

TEST_F(SharingTest, AnImportOutlivesWorkCapturesAndItsAllocator) {
  Start(kGiB);
  const SocketPair sockets;
  void* block = Keep(kMiB);
  Stream stream = NewAttachedStream();
  const uint32_t seed = Send(block, sockets.ours.get());
  Must(Export(allocator(), block, sockets.ours.get()));
  auto first = Must(ImportedBlock::Import(allocator(), sockets.theirs.get()));
  auto second = Must(ImportedBlock::Import(allocator(), sockets.theirs.get()));
  patterns().Expect(first->data(), kMiB, seed);
  patterns().Read(first->data(), NewRawStream());
  patterns().Forget(first->data());

  BeginCapture(stream, Must(allocator().CreatePool()));
  first.reset();
  EndCapture(stream);
  patterns().Forget(block);
  allocator_.reset();
  patterns().Expect(second->data(), kMiB, seed);
  patterns().Verify();
}

TEST_F(SharingTest, AnImportDestroyedDuringACaptureEndsWithTheCapture) {
  Start(kGiB);
  const SocketPair sockets;
  Stream stream = NewAttachedStream();
  Send(Keep(kMiB), sockets.ours.get());
  auto imported = Must(ImportedBlock::Import(allocator(), sockets.theirs.get()));
  BeginCapture(stream, Must(allocator().CreatePool()));
  imported.reset();
  EndCapture(stream);
  usage();  // Looks for exports that have ended.
  EXPECT_EQ(stats().exported_bytes, 0U);
}

TEST_F(SharingTest, AnExportThatCannotBeSentHoldsNothing) {
  Start(kGiB);
  void* block = Keep(20 * kMiB);
  SocketPair sockets;
  const int socket = sockets.ours.get();
  EXPECT_ERROR(Export(allocator(), Offset(block, 512), socket), kInvalidArgument, "inside");
  EXPECT_ERROR(Export(allocator(), block, -1), kInvalidArgument, "Unix socket");
  auto buffer = Must(GrowableBuffer::Create(allocator(), kMiB));
  Must(buffer->Resize(kMiB));
  EXPECT_ERROR(Export(allocator(), buffer->data(), socket), kInvalidArgument, "growable");
  buffer.reset();
  sockets.theirs = internal::FileDescriptor();
  EXPECT_ERROR(Export(allocator(), block, socket), kUnavailable, "cannot send");
  Drop(block);
  Must(allocator().Trim());
  EXPECT_EQ(Physical(), 0U);
}

TEST_F(SharingTest, WhatIsNotAnExportIsNotImported) {
  Start(kGiB);
  SocketPair sockets;
  const auto import = [&] { return ImportedBlock::Import(allocator(), sockets.theirs.get()); };
  EXPECT_ERROR(ImportedBlock::Import(allocator(), -1), kInvalidArgument, "Unix socket");
  ASSERT_EQ(send(sockets.ours.get(), "hello", 5, 0), 5);
  EXPECT_ERROR(import(), kInvalidArgument, "not an exported block");
  sockets.ours = internal::FileDescriptor();
  EXPECT_ERROR(import(), kUnavailable, "closed the socket");
}

TEST_F(SharingTest, ADeviceThatCannotShareSaysSo) {
  Must(Sim().Configure("posix_fd=refused"));
  Start(kGiB);
  EXPECT_ERROR(Export(allocator(), Keep(kMiB), SocketPair().ours.get()), kUnimplemented,
               "cannot share");
}

}  // namespace
}  // namespace unfrag::test
