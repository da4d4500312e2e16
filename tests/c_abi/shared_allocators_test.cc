// The shared allocators last as long as the process, so each test runs in a new one.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>
#include <vector>

#include "unfrag/c_api.h"
#include "unfrag/sim.h"

namespace {

void InNewProcess(void (*body)()) {
  testing::FLAGS_gtest_death_test_style = "threadsafe";
  EXPECT_EXIT(
      {
        unfrag_sim_configure("devices=2");
        unfrag_shared_configure("driver=libunfrag_sim.so");
        body();
        std::_Exit(testing::Test::HasFailure());
      },
      testing::ExitedWithCode(0), "");
}

TEST(SharedAllocators, ConfiguringMakesNoDriverCall) {
  InNewProcess([] {
    EXPECT_EQ(unfrag_shared_configure("budget=1GiB"), UNFRAG_OK);
    EXPECT_EQ(unfrag_shared_find(0), nullptr);
    EXPECT_EQ(unfrag_sim_counter("calls"), 0);
  });
}

TEST(SharedAllocators, OptionsAddUpAndAreFixedByTheFirstUse) {
  InNewProcess([] {
    EXPECT_EQ(unfrag_shared_configure("budget=64MiB"), UNFRAG_OK);
    EXPECT_EQ(unfrag_shared_configure("budget=1GiB,bugdet=2"), UNFRAG_INVALID_ARGUMENT);
    EXPECT_EQ(unfrag_shared_configure("device=0"), UNFRAG_INVALID_ARGUMENT);
    EXPECT_EQ(unfrag_shared_configure("slack=1%"), UNFRAG_OK);
    unfrag_allocator* allocator = nullptr;
    ASSERT_EQ(unfrag_shared_get(1, &allocator), UNFRAG_OK);
    EXPECT_EQ(unfrag_device(allocator), 1);
    EXPECT_EQ(unfrag_reserve(allocator, 128 << 20), UNFRAG_OUT_OF_MEMORY);

    EXPECT_EQ(unfrag_shared_configure("budget=64MiB"), UNFRAG_OK);
    EXPECT_EQ(unfrag_shared_configure(nullptr), UNFRAG_OK);
    EXPECT_EQ(unfrag_shared_configure("budget=1GiB"), UNFRAG_FAILED_PRECONDITION);
    EXPECT_THAT(unfrag_last_error(), testing::HasSubstr("too late"));
  });
}

TEST(SharedAllocators, RacingThreadsGetOneAllocatorThatCannotBeDestroyed) {
  InNewProcess([] {
    std::vector<unfrag_allocator*> found(8);
    std::vector<std::thread> threads;
    threads.reserve(found.size());
    for (unfrag_allocator*& slot : found) threads.emplace_back(unfrag_shared_get, 0, &slot);
    for (std::thread& thread : threads) thread.join();
    ASSERT_NE(found[0], nullptr);
    EXPECT_THAT(found, testing::Each(unfrag_shared_find(0)));
    EXPECT_EQ(unfrag_shared_find(1), nullptr);
    unfrag_destroy(found[0]);
    EXPECT_EQ(unfrag_audit(found[0]), UNFRAG_OK);
  });
}

TEST(SharedAllocators, AChildForkedDuringCreationDoesNotHang) {
  InNewProcess([] {
    static int child_status = -1;
    // The first driver call is made with the registry locked.
    const auto fork_once = [](const char* /*function*/, void* /*user*/) {
      unfrag_sim_set_hook(nullptr, nullptr);
      const pid_t child = fork();
      if (child == 0) {
        alarm(60);
        std::_Exit(unfrag_shared_configure(nullptr));
      }
      waitpid(child, &child_status, 0);
    };
    unfrag_sim_set_hook(fork_once, nullptr);
    unfrag_allocator* allocator = nullptr;
    EXPECT_EQ(unfrag_shared_get(0, &allocator), UNFRAG_OK);
    EXPECT_EQ(child_status, 0);
  });
}

TEST(SharedAllocators, AMissingDeviceLeavesTheOptionsOpen) {
  InNewProcess([] {
    unfrag_allocator* allocator = nullptr;
    for (const int device : {-1, 2, 1 << 20}) {
      EXPECT_NE(unfrag_shared_get(device, &allocator), UNFRAG_OK);
      EXPECT_EQ(unfrag_shared_find(device), nullptr);
    }
    EXPECT_EQ(unfrag_shared_configure("budget=1GiB"), UNFRAG_OK);
  });
}

}  // namespace
