// Statistics, tags, snapshots, the history and recorded traces.

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <set>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "lib/tool/replay/run.h"
#include "lib/tool/trace/recording.h"
#include "nlohmann/json.hpp"
#include "tests/support/device_fixture.h"
#include "unfrag/growable_buffer.h"
#include "unfrag/sleep.h"

namespace unfrag::test {
namespace {

using TelemetryTest = DeviceTest;

TEST_F(TelemetryTest, TheCountersAgreeWithTheDriver) {
  Start(258 * kMiB);
  Keep(1000);
  Checkerboard(8, 32 * kMiB);
  Drop(Keep(128 * kMiB, NewAttachedStream()));
  Must(allocator().Trim());
  const Stats counted = stats();
  EXPECT_EQ(counted.live_bytes, 128 * kMiB + 1000);
  EXPECT_EQ(counted.peak_live_bytes, 256 * kMiB + 1000);
  EXPECT_EQ(counted.live_blocks, 5U);
  EXPECT_EQ(counted.allocations, 10U);
  EXPECT_EQ(counted.grown_bytes, 258 * kMiB);
  EXPECT_EQ(counted.released_bytes, 128 * kMiB);
  EXPECT_EQ(counted.peak_physical_bytes, Count("peak_physical_bytes"));
  EXPECT_EQ(counted.driver.create, Count("create"));
  EXPECT_EQ(counted.driver.map, Count("map"));
  EXPECT_EQ(counted.driver.access, Count("access"));
  EXPECT_EQ(counted.driver.unmap, Count("unmap"));
  EXPECT_EQ(counted.driver.release, Count("release"));
  allocator().ResetPeaks();
  EXPECT_EQ(stats().peak_live_bytes, counted.live_bytes);
  EXPECT_EQ(stats().peak_physical_bytes, 130 * kMiB);
}

TEST_F(TelemetryTest, TheLargestBlocksComeWithCopiesOfTheirTags) {
  Start(kGiB);
  Stream stream = NewAttachedStream();
  std::string tag = "optimizer state";
  Keep(kKiB);
  void* tagged = Keep(50 * kMiB, stream, {.tag = tag.c_str()});
  tag.assign(tag.size(), 'x');
  void* largest = Keep(60 * kMiB, stream);
  const std::vector<Block> blocks = allocator().LargestBlocks(2);
  ASSERT_EQ(blocks.size(), 2U);
  EXPECT_EQ(blocks[0].address, largest);
  EXPECT_EQ(blocks[1].tag, "optimizer state");
  EXPECT_EQ(blocks[1].stream, stream);
  EXPECT_EQ(allocator().LargestBlocks(kUnlimited).size(), 3U);
  const std::string summary = Must(allocator().Summary());
  EXPECT_TRUE(Mentions(summary, "optimizer state"));
  EXPECT_TRUE(Mentions(summary, "110.00 MiB  live"));

  Drop(tagged);
  EXPECT_EQ(Must(allocator().FindBlock(Keep(50 * kMiB, stream))).tag, "");
}

TEST_F(TelemetryTest, ASnapshotTilesEachRegionAndShowsWhereChunksMoved) {
  Start(256 * kMiB, "chunk=16MiB");
  Checkerboard(8, 32 * kMiB);
  Keep(100 * kMiB, nullptr, {.pool = Must(allocator().CreatePool("activations"))});
  const Snapshot snapshot = Must(allocator().TakeSnapshot());
  ASSERT_EQ(snapshot.pools.size(), 2U);
  EXPECT_EQ(snapshot.pools[1].name, "activations");

  uint64_t live = 0;
  std::multiset<uint64_t> homes;
  std::vector<uint64_t> stale;
  for (const Snapshot::Pool& pool : snapshot.pools) {
    for (const Snapshot::Region& region : pool.regions) {
      uint64_t next = region.address;
      for (const Snapshot::Range& range : region.ranges) {
        EXPECT_EQ(range.address, std::exchange(next, next + range.bytes));
        if (range.state == Snapshot::State::kLive) live += range.requested_bytes;
      }
      EXPECT_EQ(next, region.address + region.bytes);
      for (const Snapshot::Mapping& mapping : region.mappings) {
        mapping.stale ? stale.push_back(mapping.chunk) : void(homes.insert(mapping.chunk));
      }
    }
  }
  EXPECT_EQ(live, 228 * kMiB);
  EXPECT_EQ(homes.size() * 16 * kMiB, Physical());
  EXPECT_EQ(stale.size(), 7U);
  for (const uint64_t chunk : stale) EXPECT_EQ(homes.count(chunk), 1U);
}

TEST_F(TelemetryTest, JsonIsValidWhateverATagHolds) {
  Start(kGiB, "history=10");
  const std::string text = "\"quoted\" \\ \n\t</script> \xC3\xA9\xF0\x9F\x98\x80";
  void* block = Keep(3 * kMiB, nullptr, {.tag = text.c_str()});
  Keep(2 * kMiB, nullptr,
       {.tag = "\xFF\xC0\x80 \xED\xA0\x80 \xF4\x90\x80\x80 \xE0\x80\x80 \xE2\x82"});
  const std::string saved = ToJson(Must(allocator().TakeSnapshot()));
  const auto snapshot = nlohmann::json::parse(saved);
  EXPECT_EQ(snapshot.at("format").get<std::string>(), "unfrag-snapshot");
  EXPECT_EQ(snapshot.at("stats").at("live_bytes").get<uint64_t>(), 5 * kMiB);
  const auto blocks = nlohmann::json::parse(ToJson(allocator().LargestBlocks(2)));
  EXPECT_EQ(blocks.at(0).at("tag").get<std::string>(), text);
  EXPECT_EQ(blocks.at(0).at("address").get<uint64_t>(), AddressOf(block));
  const auto history = nlohmann::json::parse(ToJson(allocator().History()));
  EXPECT_EQ(history.at(0).at("kind").get<std::string>(), "grow");

  std::istringstream file(saved);
  EXPECT_EQ(Must(tool::ReadRecording(file, "saved")).trace.peak_live_bytes, 5 * kMiB);
}

TEST_F(TelemetryTest, TheHistoryHasWhatTheProgramDidAndWhatTheAllocatorDecided) {
  using Kind = Event::Kind;
  Sim();
  Start(48 * kMiB, "history=100");
  Stream first = NewAttachedStream();
  Stream second = NewAttachedStream();
  uint64_t seen = 0;
  const auto news = [&] {
    std::vector<Kind> kinds;
    for (const Event& event : allocator().History(seen)) {
      EXPECT_EQ(event.sequence, seen++);
      if (kinds.empty() || kinds.back() != event.kind) kinds.push_back(event.kind);
    }
    return kinds;
  };
  Keep(16 * kMiB, first);
  EXPECT_THAT(news(), testing::ElementsAre(Kind::kGrow, Kind::kAllocate));
  void* block = Keep(32 * kMiB, first);
  news();
  Must(allocator().RecordUse(block, second));
  Drop(block);
  allocator().MarkStep();
  EXPECT_THAT(news(), testing::ElementsAre(Kind::kUse, Kind::kFree, Kind::kStep));
  Drop(Keep(32 * kMiB, second, {.pool = Must(allocator().CreatePool())}));
  EXPECT_THAT(news(), testing::ElementsAre(Kind::kStreamWait, Kind::kVacate, Kind::kRemap,
                                           Kind::kAllocate, Kind::kFree));
  Must(allocator().Trim());
  EXPECT_THAT(news(),
              testing::ElementsAre(Kind::kTrim, Kind::kHostWait, Kind::kVacate, Kind::kRelease));
  EXPECT_FALSE(allocator().Allocate(40 * kMiB).ok());
  EXPECT_THAT(news(), testing::ElementsAre(Kind::kOutOfMemory));
}

TEST_F(TelemetryTest, TheHistoryIsOffByDefaultAndBounded) {
  Start(kGiB);
  Keep(kKiB);
  EXPECT_TRUE(allocator().History().empty());
  allocator().SetHistoryLimit(4);
  for (uint64_t bytes = 1; bytes <= 100; ++bytes) Keep(bytes);
  const std::vector<Event> kept = allocator().History();
  ASSERT_EQ(kept.size(), 4U);
  EXPECT_EQ(kept.front().bytes, 97U);
  EXPECT_EQ(kept.back().bytes, 100U);
  allocator().SetHistoryLimit(0);
  EXPECT_TRUE(allocator().History().empty());
}

class RecordingTest : public DeviceTest {
 protected:
  RecordingTest() { std::filesystem::create_directory(folder_); }
  ~RecordingTest() override { std::filesystem::remove_all(folder_); }

  const std::filesystem::path folder_ = absl::StrCat(testing::TempDir(), "/unfrag-", getpid());
};

TEST_F(RecordingTest, AProgramRecordsATraceThatReplaysWithTheSamePeak) {
  setenv("UNFRAG_TRACE", (folder_ / "run-%p-%d.csv").c_str(), 1);
  Start(kGiB);
  unsetenv("UNFRAG_TRACE");
  Stream stream = NewAttachedStream();
  Stream raw = NewRawStream();
  for (void* survivor : Checkerboard(8, 20 * kMiB + 1, stream)) {
    Must(allocator().RecordUse(survivor, raw));
    Drop(survivor);
  }
  EXPECT_FALSE(allocator().Allocate(2 * kGiB).ok());
  Finish();
  allocator().MarkStep();
  auto buffer = Must(GrowableBuffer::Create(allocator(), kGiB));
  for (const uint64_t bytes : {100 * kMiB, 300 * kMiB, kMiB}) Must(buffer->Resize(bytes, raw));
  Must(Sleep(allocator(), buffer->pool(), Contents::kDrop));
  Must(Wake(allocator(), buffer->pool()));
  Must(allocator().Free(Must(allocator().AllocateSync(kKiB)), stream));
  Must(Sleep(allocator(), buffer->pool(), Contents::kDrop));
  buffer.reset();

  // Read while the allocator lives, as after a crash.
  const auto path = folder_ / absl::StrCat("run-", getpid(), "-", allocator().device(), ".csv");
  const tool::Recording recording = Must(tool::ReadRecording(path));
  EXPECT_THAT(recording.warnings, testing::IsEmpty());
  EXPECT_EQ(recording.trace.peak_live_bytes, stats().peak_live_bytes);
  EXPECT_EQ(recording.trace.streams.size(), 3U);
  EXPECT_TRUE(recording.trace.blocks[1].used_elsewhere);
  TearDown();  // The replay resets the simulator.
  const tool::RunResult replayed =
      Must(tool::RunUnfrag(TestGpu(), recording.trace, {.verify = true}));
  EXPECT_EQ(replayed.failure.value_or(tool::ReplayFailure()).message, "");
  EXPECT_EQ(replayed.stats.peak_live_bytes, 300 * kMiB);
  EXPECT_EQ(replayed.stats.live_bytes, 0U);
}

TEST_F(RecordingTest, TwoAllocatorsGivenOnePathRecordTwoTraces) {
  const Options options = {.trace_path = folder_ / "run.csv"};
  Start(kGiB, "", options);
  Keep(kMiB);
  Must(Must(Allocator::Create(TestGpu().AllocatorOptions(options)))->Allocate(2 * kMiB));
  std::vector<uint64_t> peaks;
  for (const auto& file : std::filesystem::directory_iterator(folder_)) {
    peaks.push_back(Must(tool::ReadRecording(file.path())).trace.peak_live_bytes);
  }
  EXPECT_THAT(peaks, testing::UnorderedElementsAre(kMiB, 2 * kMiB));
}

}  // namespace
}  // namespace unfrag::test
