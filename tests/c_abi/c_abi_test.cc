#include <cuda.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "unfrag/c_api.h"
#include "unfrag/sim.h"

#define EXPECT_C_OK(call) EXPECT_EQ(call, UNFRAG_OK) << unfrag_last_error()

namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr uint64_t kMiB = 1 << 20;
constexpr const char* kOptions = "driver=libunfrag_sim.so,budget=256MiB";

class CAbi : public testing::Test {
 protected:
  void SetUp() override {
    unfrag_sim_reset();
    ASSERT_EQ(unfrag_sim_configure("devices=2"), nullptr);
    ASSERT_EQ(unfrag_create(kOptions, nullptr, &allocator_), UNFRAG_OK) << unfrag_last_error();
    CUcontext context = nullptr;
    ASSERT_EQ(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
    ASSERT_EQ(cuCtxSetCurrent(context), CUDA_SUCCESS);
    ASSERT_EQ(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  }

  void TearDown() override {
    EXPECT_C_OK(unfrag_audit(allocator_));
    unfrag_destroy(allocator_);
    EXPECT_EQ(unfrag_sim_counter("physical_bytes"), 0);
    EXPECT_STREQ(unfrag_sim_report(0), nullptr);
  }

  void* Allocate(size_t bytes, const char* tag = nullptr, unfrag_pool pool = UNFRAG_DEFAULT_POOL) {
    const unfrag_allocate_options options = {sizeof(options), 0, pool, tag};
    void* block = nullptr;
    EXPECT_C_OK(unfrag_allocate(allocator_, bytes, stream_, &options, &block));
    return block;
  }

  unfrag_pool NewPool() {
    unfrag_pool pool = 0;
    EXPECT_C_OK(unfrag_create_pool(allocator_, "model", &pool));
    return pool;
  }

  unfrag_stats Stats() {
    unfrag_stats stats = {sizeof(stats)};
    EXPECT_C_OK(unfrag_get_stats(allocator_, &stats));
    return stats;
  }

  template <typename Function, typename... Arguments>
  std::string Text(Function function, Arguments... arguments) {
    char* text = nullptr;
    EXPECT_C_OK(function(allocator_, arguments..., &text));
    std::string copy = text ? text : "";
    unfrag_free_text(text);
    return copy;
  }

  unfrag_allocator* allocator_ = nullptr;
  CUstream stream_ = nullptr;
};

TEST_F(CAbi, AllocatesWithOptionsAndFreesInEachWay) {
  const unfrag_pool pool = NewPool();
  Allocate(512, nullptr, pool);
  const unfrag_allocate_options options = {sizeof(options), kMiB / 4, pool};
  void* aligned = nullptr;
  EXPECT_C_OK(unfrag_allocate(allocator_, 1000, stream_, &options, &aligned));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(aligned) % options.alignment, 0);
  unfrag_block block = {sizeof(block)};
  EXPECT_C_OK(unfrag_find_block(allocator_, aligned, &block));
  EXPECT_THAT(block, testing::FieldsAre(sizeof(block), aligned, 1000, stream_, pool, nullptr, 0));

  void* ready = nullptr;
  EXPECT_C_OK(unfrag_allocate_sync(allocator_, 2000, nullptr, &ready));
  EXPECT_C_OK(unfrag_record_use(allocator_, aligned, nullptr));
  EXPECT_C_OK(unfrag_free(allocator_, aligned));
  EXPECT_C_OK(unfrag_free_on(allocator_, Allocate(3000), stream_));
  EXPECT_C_OK(unfrag_free_sync(allocator_, ready));
  EXPECT_EQ(Stats().live_bytes, 512);
  EXPECT_EQ(unfrag_free(allocator_, ready), UNFRAG_INVALID_ARGUMENT);
}

TEST_F(CAbi, EachKindOfErrorHasItsCodeAndClearsTheResult) {
  void* block = &block;
  EXPECT_EQ(unfrag_allocate(allocator_, 300 * kMiB, stream_, nullptr, &block),
            UNFRAG_OUT_OF_MEMORY);
  EXPECT_EQ(block, nullptr);
  EXPECT_THAT(unfrag_last_error(), HasSubstr("300"));

  unfrag_sim_fail("cuMemMap", 1, UNFRAG_SIM_FOREVER, CUDA_ERROR_UNKNOWN, 0);
  EXPECT_EQ(unfrag_reserve(allocator_, kMiB), UNFRAG_INTERNAL);
  EXPECT_THAT(unfrag_last_error(), HasSubstr("cuMemMap"));
  unfrag_sim_clear_failures();

  unfrag_allocator* other = allocator_;
  EXPECT_EQ(unfrag_create("bugdet=1", nullptr, &other), UNFRAG_INVALID_ARGUMENT);
  EXPECT_EQ(other, nullptr);
  EXPECT_EQ(unfrag_create("driver=/no/such.so", nullptr, &other), UNFRAG_UNAVAILABLE);
  unfrag_sim_configure("vmm=no");
  EXPECT_EQ(unfrag_create(kOptions, nullptr, &other), UNFRAG_UNIMPLEMENTED);
  unfrag_sim_configure("vmm=yes");
}

TEST_F(CAbi, NullPointersAndUnknownValuesAreErrors) {
  void* block = nullptr;
  const unfrag_policy no_function = {sizeof(no_function)};
  unfrag_allocator* other = nullptr;
  for (const unfrag_status status :
       {unfrag_allocate(nullptr, 1, nullptr, nullptr, &block),
        unfrag_allocate(allocator_, 1, nullptr, nullptr, nullptr), unfrag_trim(nullptr, 0),
        unfrag_get_stats(allocator_, nullptr), unfrag_visit_snapshot(allocator_, nullptr, nullptr),
        unfrag_buffer_resize(nullptr, 1, nullptr), unfrag_create(kOptions, &no_function, &other),
        unfrag_pin_pool(allocator_, NewPool(), 7), unfrag_sleep(allocator_, NewPool(), 7)}) {
    EXPECT_EQ(status, UNFRAG_INVALID_ARGUMENT);
  }
  EXPECT_EQ(Stats().allocations, 0);
  EXPECT_EQ(unfrag_device(nullptr), -1);
  EXPECT_EQ(unfrag_buffer_data(nullptr), nullptr);
}

TEST_F(CAbi, EachThreadHasItsOwnErrorAndALongOneIsCut) {
  uint64_t bytes = 0;
  EXPECT_NE(unfrag_parse_size("first", &bytes), UNFRAG_OK);
  std::thread([&] {
    EXPECT_STREQ(unfrag_last_error(), "");
    EXPECT_NE(unfrag_parse_size(std::string(100000, 'x').c_str(), &bytes), UNFRAG_OK);
    EXPECT_LT(std::strlen(unfrag_last_error()), 4096);
  }).join();
  EXPECT_THAT(unfrag_last_error(), HasSubstr("first"));
}

TEST_F(CAbi, AnExceptionStopsAtTheBorder) {
  Allocate(1000);
  const auto visit = [](void*, const unfrag_block*) { throw std::runtime_error("thrown"); };
  EXPECT_EQ(unfrag_visit_largest_blocks(allocator_, 1, visit, nullptr), UNFRAG_INTERNAL);
  EXPECT_STREQ(unfrag_last_error(), "thrown");
}

TEST_F(CAbi, ReadsStructsOfOlderAndNewerReleases) {
  struct {
    unfrag_allocate_options known;
    uint64_t added;
  } options = {{offsetof(unfrag_allocate_options, pool), 0, /*pool=*/999}, 0};
  void* block = nullptr;
  EXPECT_C_OK(unfrag_allocate(allocator_, 1, stream_, &options.known, &block));

  options.known = {sizeof(options)};
  EXPECT_C_OK(unfrag_allocate(allocator_, 1, stream_, &options.known, &block));
  options.added = 1;
  EXPECT_EQ(unfrag_allocate(allocator_, 1, stream_, &options.known, &block),
            UNFRAG_INVALID_ARGUMENT);
  options.known.struct_size = 0;
  EXPECT_EQ(unfrag_allocate(allocator_, 1, stream_, &options.known, &block),
            UNFRAG_INVALID_ARGUMENT);
  EXPECT_THAT(unfrag_last_error(), HasSubstr("struct_size"));
}

TEST_F(CAbi, FillsStructsOfOlderAndNewerReleases) {
  Allocate(1000);
  struct {
    unfrag_stats known;
    uint64_t added;
  } stats = {{.struct_size = offsetof(unfrag_stats, peak_live_bytes), .peak_live_bytes = 7}, 7};
  EXPECT_C_OK(unfrag_get_stats(allocator_, &stats.known));
  EXPECT_EQ(stats.known.live_bytes, 1000);
  EXPECT_EQ(stats.known.peak_live_bytes, 7);

  stats.known.struct_size = sizeof(stats);
  EXPECT_C_OK(unfrag_get_stats(allocator_, &stats.known));
  EXPECT_EQ(stats.known.struct_size, sizeof(stats));
  EXPECT_EQ(stats.added, 0);
}

// Programs compiled against the first release count on these for good.
static_assert(offsetof(unfrag_stats, driver_release) == 200);
static_assert(offsetof(unfrag_usage, largest_allocation_bytes) == 80);
static_assert(offsetof(unfrag_allocate_options, tag) == 24 && offsetof(unfrag_block, tag) == 40);
static_assert(offsetof(unfrag_event, pool) == 48 && offsetof(unfrag_snapshot_range, tag) == 48);

TEST_F(CAbi, AFrameworkCanWatchOverflowAndBarIt) {
  unfrag_destroy(allocator_);
  const std::string options = std::string(kOptions) + ",overflow=1GiB";
  ASSERT_EQ(unfrag_create(options.c_str(), nullptr, &allocator_), UNFRAG_OK);
  const uint64_t before = *unfrag_overflow_count();
  void* block = nullptr;
  const unfrag_allocate_options barred = {.struct_size = sizeof(barred), .no_overflow = 1};
  EXPECT_EQ(unfrag_allocate(allocator_, 300 * kMiB, stream_, &barred, &block),
            UNFRAG_OUT_OF_MEMORY);
  EXPECT_EQ(*unfrag_overflow_count(), before);

  unfrag_overflow_notice notice = {sizeof(notice)};
  EXPECT_C_OK(unfrag_watch_overflow(allocator_, Allocate(300 * kMiB), &notice));
  EXPECT_EQ(*unfrag_overflow_count(), before + 1);
  EXPECT_THAT(notice.warning, HasSubstr("300.00 MiB did not fit"));
  EXPECT_TRUE(notice.watching);
  for (int step = 0; step < 60 && notice.watching; ++step) {
    block = Allocate(100 * kMiB);
    EXPECT_C_OK(unfrag_watch_overflow(allocator_, block, &notice));
    EXPECT_C_OK(unfrag_free(allocator_, block));
  }
  EXPECT_THAT(notice.warning, HasSubstr("300.00 MiB stays in host memory"));
}

TEST_F(CAbi, AFrameworksSpillsAreCountedApartFromOverflow) {
  EXPECT_EQ(unfrag_overflow_cap(allocator_), 0);
  unfrag_destroy(allocator_);
  const std::string options = std::string(kOptions) + ",overflow=1GiB,history=9";
  ASSERT_EQ(unfrag_create(options.c_str(), nullptr, &allocator_), UNFRAG_OK);
  EXPECT_EQ(unfrag_overflow_cap(allocator_), 1024 * kMiB);
  unfrag_begin_no_overflow();
  EXPECT_EQ(unfrag_overflow_cap(allocator_), 0);
  EXPECT_C_OK(unfrag_end_no_overflow());

  EXPECT_EQ(unfrag_begin_spill(allocator_, Allocate(kMiB)), UNFRAG_INVALID_ARGUMENT);
  Allocate(300 * kMiB);
  void* block = nullptr;
  const unfrag_allocate_options on_host = {.struct_size = sizeof(on_host), .on_host = 1};
  EXPECT_C_OK(unfrag_allocate(allocator_, 20 * kMiB, stream_, &on_host, &block));
  EXPECT_C_OK(unfrag_begin_spill(allocator_, block));
  EXPECT_EQ(Stats().spilled_live_bytes, 20 * kMiB);
  EXPECT_EQ(Stats().overflow_live_bytes, 320 * kMiB);
  EXPECT_C_OK(unfrag_end_spill(allocator_, block));
  EXPECT_C_OK(unfrag_free(allocator_, block));
  EXPECT_EQ(Stats().spilled_live_bytes, 0);
  EXPECT_EQ(Stats().spilled_bytes, 20 * kMiB);
  EXPECT_EQ(Stats().overflowed_bytes, 300 * kMiB);
  EXPECT_THAT(Text(unfrag_summary), HasSubstr("Overflowed: 300.00 MiB in all. Spilled: 20.00 MiB"));
  char* history = nullptr;
  EXPECT_C_OK(unfrag_history_json(allocator_, 0, &history));
  EXPECT_THAT(history, HasSubstr("\"spill\""));
  unfrag_free_text(history);
}

TEST_F(CAbi, ControlsTheFootprint) {
  EXPECT_C_OK(unfrag_reserve(allocator_, 64 * kMiB));
  EXPECT_C_OK(unfrag_trim(allocator_, 32 * kMiB));
  EXPECT_EQ(Stats().peak_physical_bytes, 64 * kMiB);
  EXPECT_C_OK(unfrag_reset_peaks(allocator_));
  EXPECT_EQ(Stats().peak_physical_bytes, 32 * kMiB);
  EXPECT_C_OK(unfrag_set_budget(allocator_, 128 * kMiB));
  uint64_t largest = 0;
  EXPECT_C_OK(unfrag_largest_allocation(allocator_, &largest));
  EXPECT_EQ(largest, 128 * kMiB);
  unfrag_usage usage = {sizeof(usage)};
  EXPECT_C_OK(unfrag_get_usage(allocator_, &usage));
  EXPECT_EQ(usage.idle_bytes + usage.pending_bytes, 32 * kMiB);
  EXPECT_EQ(usage.capacity_bytes, 128 * kMiB);
  EXPECT_C_OK(unfrag_enable_peer_access(allocator_, 1));
  EXPECT_NE(unfrag_enable_peer_access(allocator_, 2), UNFRAG_OK);
}

TEST_F(CAbi, FollowsACustomPolicy) {
  uint64_t largest_request = 0;
  const unfrag_policy always_remap = {
      sizeof(always_remap), &largest_request,
      [](void* context, const unfrag_policy_figures* figures, unfrag_policy_decision* decision) {
        auto& largest = *static_cast<uint64_t*>(context);
        largest = std::max(largest, figures->request_bytes);
        decision->remap_above_bytes = 0;
      }};
  unfrag_destroy(allocator_);
  ASSERT_EQ(unfrag_create("driver=libunfrag_sim.so,slack=100%", &always_remap, &allocator_),
            UNFRAG_OK);
  void* blocks[4];
  for (void*& block : blocks) block = Allocate(16 * kMiB);
  EXPECT_C_OK(unfrag_free(allocator_, blocks[0]));
  EXPECT_C_OK(unfrag_free(allocator_, blocks[2]));
  Allocate(32 * kMiB);
  EXPECT_EQ(largest_request, 32 * kMiB);
  EXPECT_EQ(Stats().physical_bytes, 64 * kMiB);
}

TEST_F(CAbi, CapturesIntoAPoolAndRestoresABlock) {
  const unfrag_pool pool = NewPool();
  EXPECT_C_OK(unfrag_attach_stream(allocator_, stream_));
  EXPECT_C_OK(unfrag_pin_pool(allocator_, pool, UNFRAG_PIN_ADDRESSES));
  EXPECT_C_OK(unfrag_begin_capture(allocator_, stream_, pool));
  ASSERT_EQ(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  void* captured = Allocate(2 * kMiB);
  CUgraph graph = nullptr;
  ASSERT_EQ(cuStreamEndCapture(stream_, &graph), CUDA_SUCCESS);
  EXPECT_C_OK(unfrag_end_capture(allocator_, stream_));

  EXPECT_C_OK(unfrag_free(allocator_, captured));
  EXPECT_C_OK(unfrag_allocate_at(allocator_, captured, 2 * kMiB, stream_, pool));
  EXPECT_C_OK(unfrag_free(allocator_, captured));
  EXPECT_C_OK(unfrag_unpin_pool(allocator_, pool, UNFRAG_PIN_ADDRESSES));
  EXPECT_C_OK(unfrag_release_pool(allocator_, pool));
  EXPECT_C_OK(unfrag_detach_stream(allocator_, stream_));
  EXPECT_EQ(cuGraphDestroy(graph), CUDA_SUCCESS);
}

TEST_F(CAbi, ReportsAsText) {
  EXPECT_C_OK(unfrag_set_history_limit(allocator_, 10));
  Allocate(123456, "weights");
  EXPECT_THAT(Text(unfrag_summary), HasSubstr("weights"));
  EXPECT_THAT(Text(unfrag_stats_json), HasSubstr("123456"));
  EXPECT_THAT(Text(unfrag_usage_json), HasSubstr("\"stranded_bytes\""));
  EXPECT_THAT(Text(unfrag_snapshot_json), HasSubstr("\"weights\""));
  EXPECT_THAT(Text(unfrag_largest_blocks_json, 1), HasSubstr("\"weights\""));
  EXPECT_THAT(Text(unfrag_history_json, 0), HasSubstr("123456"));
}

using Log = std::vector<std::string>;
void Note(void* log, const std::string& line) { static_cast<Log*>(log)->push_back(line); }

TEST_F(CAbi, VisitsASnapshotInOrder) {
  Allocate(2 * kMiB, "weights", NewPool());
  const unfrag_snapshot_visitor visitor = {
      sizeof(visitor),
      [](void* log, const unfrag_snapshot_pool* pool) {
        if (pool->id != UNFRAG_DEFAULT_POOL) Note(log, pool->name);
      },
      [](void* log, const unfrag_snapshot_region* region) {
        Note(log, "chunks of " + std::to_string(region->chunk_bytes / kMiB));
      },
      [](void* log, const unfrag_snapshot_range* range) {
        if (range->state == UNFRAG_RANGE_LIVE) Note(log, range->tag);
      },
      [](void* log, const unfrag_snapshot_mapping*) { Note(log, "mapping"); }};
  Log log;
  EXPECT_C_OK(unfrag_visit_snapshot(allocator_, &visitor, &log));
  EXPECT_THAT(log, ElementsAre("model", "chunks of 2", "weights", "mapping"));
  const unfrag_snapshot_visitor blind = {sizeof(blind)};
  EXPECT_C_OK(unfrag_visit_snapshot(allocator_, &blind, nullptr));
}

TEST_F(CAbi, VisitsBlocksAndHistory) {
  Allocate(1000, "small");
  Allocate(9000, "large");
  Allocate(10, "tiny");
  Log log;
  const auto note_tag = [](void* log, const unfrag_block* block) { Note(log, block->tag); };
  EXPECT_C_OK(unfrag_visit_largest_blocks(allocator_, 2, note_tag, &log));
  EXPECT_THAT(log, ElementsAre("large", "small"));

  EXPECT_C_OK(unfrag_set_history_limit(allocator_, 10));
  EXPECT_C_OK(unfrag_free(allocator_, Allocate(10)));
  EXPECT_C_OK(unfrag_mark_step(allocator_));
  std::vector<int> kinds;
  const auto note_kind = [](void* kinds, const unfrag_event* event) {
    static_cast<std::vector<int>*>(kinds)->push_back(event->kind);
  };
  EXPECT_C_OK(unfrag_visit_history(allocator_, 0, note_kind, &kinds));
  EXPECT_THAT(kinds, ElementsAre(UNFRAG_EVENT_ALLOCATE, UNFRAG_EVENT_FREE, UNFRAG_EVENT_STEP));
}

TEST_F(CAbi, GrowsABufferAndPutsItToSleep) {
  unfrag_buffer* buffer = nullptr;
  ASSERT_EQ(unfrag_buffer_create(allocator_, 1024 * kMiB, nullptr, &buffer), UNFRAG_OK);
  EXPECT_C_OK(unfrag_buffer_resize(buffer, 40 * kMiB, nullptr));
  EXPECT_EQ(unfrag_buffer_resize(buffer, 512 * kMiB, nullptr), UNFRAG_OUT_OF_MEMORY);
  EXPECT_EQ(unfrag_buffer_size(buffer), 40 * kMiB);
  EXPECT_EQ(unfrag_buffer_max_size(buffer), 1024 * kMiB);
  const auto address = reinterpret_cast<CUdeviceptr>(unfrag_buffer_data(buffer));
  ASSERT_EQ(cuMemsetD8Async(address, 5, 1, nullptr), CUDA_SUCCESS);

  EXPECT_C_OK(unfrag_sleep(allocator_, unfrag_buffer_pool(buffer), UNFRAG_CONTENTS_KEEP));
  EXPECT_EQ(Stats().sleeping_bytes, 40 * kMiB);
  EXPECT_EQ(unfrag_buffer_resize(buffer, 80 * kMiB, nullptr), UNFRAG_FAILED_PRECONDITION);
  EXPECT_C_OK(unfrag_wake(allocator_, unfrag_buffer_pool(buffer)));
  char byte = 0;
  ASSERT_EQ(cuMemcpyDtoH(&byte, address, 1), CUDA_SUCCESS);
  EXPECT_EQ(byte, 5);
  unfrag_buffer_destroy(buffer);
  EXPECT_EQ(Stats().live_bytes, 0);
}

TEST_F(CAbi, ExportsADedicatedBlock) {
  int sockets[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
  void* block = nullptr;
  EXPECT_C_OK(unfrag_allocate_dedicated(allocator_, 160000, nullptr, "shared", &block));
  EXPECT_EQ(Stats().dedicated_bytes, 160000);
  ASSERT_EQ(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(block), 9, 160000, nullptr),
            CUDA_SUCCESS);
  ASSERT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
  EXPECT_C_OK(unfrag_export(allocator_, block, sockets[0]));

  unfrag_imported* imported = nullptr;
  ASSERT_EQ(unfrag_import(allocator_, sockets[1], &imported), UNFRAG_OK) << unfrag_last_error();
  EXPECT_EQ(unfrag_imported_size(imported), 160000);
  char byte = 0;
  cuMemcpyDtoH(&byte, reinterpret_cast<CUdeviceptr>(unfrag_imported_data(imported)) + 159999, 1);
  EXPECT_EQ(byte, 9);
  unfrag_imported_destroy(imported);
  for (const int socket : sockets) close(socket);
}

}  // namespace
