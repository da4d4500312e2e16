#include <future>
#include <random>
#include <set>
#include <thread>

#include "tests/sim/client.h"

namespace unfrag::sim {
namespace {

class Order : public Client {
 protected:
  CUdeviceptr page_ = UsablePages();
  CUstream a_ = NewStream();
  CUstream b_ = NewStream();
};

TEST_F(Order, UnorderedAccessesRaceUnlessBothReadOrTheyAreApart) {
  CU(Read(a_, page_, 100));
  CU(Read(b_, page_, 100));
  CU(Write(a_, page_ + 100, 100));
  CU(Write(b_, page_ + 200, 100));
  EXPECT_BREACH(22, CUDA_SUCCESS, Write(b_, page_ + 99, 1));
  EXPECT_BREACH(22, CUDA_SUCCESS, Read(b_, page_ + 199, 1));
  EXPECT_BREACH(22, CUDA_SUCCESS, cuMemsetD8Async(page_ + 299, 0, 1, a_));
}

TEST_F(Order, ARaceIsFoundThroughAnAlias) {
  const CUmemGenericAllocationHandle handle = Create();
  CU(Write(a_, MapAlone(handle)));
  EXPECT_BREACH(22, CUDA_SUCCESS, Write(b_, MapAlone(handle)));
}

TEST_F(Order, AnEventOrdersOnlyWhatCameBeforeItsRecord) {
  CU(Write(a_, page_, 100));
  CUevent event = RecordOn(a_);
  CU(Write(a_, page_ + 100, 100));
  CU(cuStreamWaitEvent(b_, event, 0));
  CU(cuEventRecord(event, a_));
  CU(Write(b_, page_, 100));
  EXPECT_BREACH(22, CUDA_SUCCESS, Write(b_, page_ + 100, 100));
}

TEST_F(Order, WorkThatEndedUnseenStillRaces) {
  Configure("lag=none");
  CU(Write(a_, page_));
  EXPECT_EQ(Count("pending_work"), 0);
  EXPECT_BREACH(22, CUDA_SUCCESS, Write(b_, page_));
  CU(cuStreamQuery(b_));
  CU(Write(a_, page_));
}

// The model is the plain definition: each stream carries the set of all work ordered before it.
TEST_F(Order, RacesMatchABruteForceModel) {
  struct Access {
    size_t begin, end;
    bool writes;
  };
  using Before = std::set<size_t>;
  std::mt19937 random(1);
  std::vector<CUstream> streams = {a_, b_, NewStream(), NewStream()};
  std::vector<Before> before(streams.size());
  std::vector<std::pair<CUevent, Before>> events = {{RecordOn(a_), {}}};
  std::vector<Access> accesses;
  Before seen;
  int races = 0;
  for (int step = 0; step < 1500; ++step) {
    const size_t s = random() % streams.size();
    const auto [event, recorded] =
        events[events.size() - 1 - random() % std::min<size_t>(events.size(), 4)];
    if (const unsigned choice = random() % 20; choice < 5) {
      events.emplace_back(RecordOn(streams[s]), before[s]);
    } else if (choice < 10) {
      CU(cuStreamWaitEvent(streams[s], event, 0));
      before[s].insert(recorded.begin(), recorded.end());
    } else if (choice < 12) {
      unfrag_sim_advance_any(step, 3);
      if (cuEventQuery(event) == CUDA_SUCCESS) seen.insert(recorded.begin(), recorded.end());
    } else if (choice < 13) {
      CU(cuStreamDestroy(streams[s]));
      if (step % 3 == 0) {
        unfrag_sim_drain();
        for (size_t i = 0; i < accesses.size(); ++i) seen.insert(i);
      }
      streams[s] = NewStream();
      before[s].clear();
    } else {
      const size_t begin = random() % 100;
      const Access access = {begin, begin + 1 + random() % 20, random() % 2 == 0};
      bool racy = false;
      for (size_t i = 0; i < accesses.size(); ++i) {
        racy |= accesses[i].begin < access.end && access.begin < accesses[i].end &&
                (access.writes || accesses[i].writes) && !seen.contains(i) &&
                !before[s].contains(i);
      }
      CU((access.writes ? Write : Read)(streams[s], page_ + begin, access.end - begin));
      ASSERT_EQ(TakeBrokenRules().size(), racy ? 1U : 0U) << "step " << step;
      races += racy ? 1 : 0;
      before[s].insert(accesses.size());
      accesses.push_back(access);
    }
  }
  EXPECT_GT(races, 100);
  EXPECT_GT(accesses.size(), races + 100U);
}

TEST_F(Order, AStreamWaitDoesNotMakeAnUnmapSafe) {
  CU(Read(a_, page_));
  CU(cuStreamWaitEvent(b_, RecordOn(a_), 0));
  EXPECT_BREACH(28, CUDA_SUCCESS, cuMemUnmap(page_, kPage));
  EXPECT_EQ(cuStreamSynchronize(a_), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Order, LuckDoesNotMakeAnUnmapSafe) {
  CU(Read(a_, page_));
  CU(unfrag_sim_advance(a_, 1));
  EXPECT_BREACH(28, CUDA_SUCCESS, cuMemUnmap(page_, kPage));
  CU(cuStreamSynchronize(a_));
}

TEST_F(Order, AccessMayBeWidenedButNotWithdrawnUnderWork) {
  CU(Write(a_, page_));
  CU(Grant(page_, kPage));
  CU(Grant(page_, kPage, 1));
  EXPECT_BREACH(28, CUDA_SUCCESS, Grant(page_, kPage, 0, CU_MEM_ACCESS_FLAGS_PROT_NONE));
}

TEST_F(Order, SeeingLaterWorkEndMakesAnUnmapSafeAndOtherAliasesDoNotMatter) {
  const CUmemGenericAllocationHandle handle = Create();
  const CUdeviceptr stale = MapAlone(handle);
  CU(Write(a_, stale));
  CU(cuStreamWaitEvent(b_, RecordOn(a_), 0));
  CUevent event = RecordOn(b_);
  CU(Write(b_, MapAlone(handle)));
  CU(cuEventSynchronize(event));
  CU(cuMemUnmap(stale, kPage));
  EXPECT_EQ(cuStreamQuery(b_), CUDA_ERROR_NOT_READY);
}

TEST_F(Order, AFreshEventCanBeSlowButAnUnrecordedOneIsComplete) {
  Configure("slow_events=yes");
  CUevent event = nullptr;
  CU(cuEventCreate(&event, 0));
  CU(cuEventQuery(event));
  CU(cuEventRecord(event, a_));
  CU(cuStreamQuery(a_));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  CU(cuEventQuery(event));
}

TEST_F(Order, AnEventIsRecordedInItsOwnContextButAwaitedAnywhere) {
  CU(KeepBusy(a_));
  CUevent event = RecordOn(a_);
  CU(cuCtxSetCurrent(contexts_[1]));
  CUstream far = NewStream();
  EXPECT_BREACH(46, CUDA_ERROR_INVALID_HANDLE, cuEventRecord(event, far));
  CU(cuCtxSynchronize());
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  CU(cuStreamWaitEvent(far, event, 0));
  CU(cuCtxSynchronize());
  CU(cuEventQuery(event));
}

TEST_F(Order, AHandleComesBackWhileItsOldWorkRuns) {
  unsigned long long old_id = 0;
  unsigned long long new_id = 0;
  CU(cuStreamGetId(a_, &old_id));
  CU(Write(a_, page_));
  CUevent event = RecordOn(a_);
  CU(cuStreamDestroy(a_));
  EXPECT_BREACH(48, CUDA_ERROR_INVALID_HANDLE, cuEventRecord(event, a_));
  ASSERT_EQ(NewStream(), a_);
  CU(cuStreamGetId(a_, &new_id));
  EXPECT_NE(new_id, old_id);
  CU(cuStreamSynchronize(a_));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  EXPECT_BREACH(22, CUDA_SUCCESS, Write(a_, page_));
  CU(cuEventDestroy(event));
  EXPECT_BREACH(48, CUDA_ERROR_INVALID_HANDLE, cuEventQuery(event));
}

TEST_F(Order, TheLegacyStreamOrdersBlockingStreamsOnly) {
  CUstream blocking = NewStream(CU_STREAM_DEFAULT);
  CU(Write(blocking, page_));
  EXPECT_EQ(cuStreamQuery(nullptr), CUDA_ERROR_NOT_READY);
  CU(Write(nullptr, page_));
  CU(Write(CU_STREAM_PER_THREAD, page_));
  CU(Write(CU_STREAM_LEGACY, page_));
  CU(Write(blocking, page_));
  EXPECT_BREACH(22, CUDA_SUCCESS, Write(CU_STREAM_PER_THREAD, page_));
  EXPECT_BREACH(22, CUDA_SUCCESS, Write(a_, page_));
  EXPECT_BREACH(49, CUDA_ERROR_INVALID_HANDLE, cuStreamDestroy(CU_STREAM_LEGACY));
}

TEST_F(Order, ThePerThreadHandleNamesAnotherStreamOnAnotherThread) {
  CU(Write(CU_STREAM_PER_THREAD, page_));
  std::thread([&] {
    CU(cuCtxSetCurrent(contexts_[0]));
    EXPECT_BREACH(22, CUDA_SUCCESS, Write(CU_STREAM_PER_THREAD, page_));
  }).join();
}

TEST_F(Order, AHostFunctionRunsInOrderWithoutTheLockAndMayNotCallTheDriver) {
  struct Gate {
    std::promise<void> entered, opened;
    CUresult result = CUDA_SUCCESS;
  } gate;
  const auto block = [](void* argument) {
    Gate& gate = *static_cast<Gate*>(argument);
    gate.result = cuCtxSynchronize();
    gate.entered.set_value();
    gate.opened.get_future().wait();
  };
  CU(Write(a_, page_));
  CU(cuLaunchHostFunc(a_, block, &gate));
  std::thread waiter([&] { CU(cuStreamSynchronize(a_)); });
  gate.entered.get_future().wait();
  EXPECT_EQ(cuStreamQuery(a_), CUDA_ERROR_NOT_READY);
  CU(cuMemUnmap(page_, kPage));
  gate.opened.set_value();
  CU(cuStreamSynchronize(a_));
  waiter.join();
  EXPECT_EQ(gate.result, CUDA_ERROR_NOT_PERMITTED);
  EXPECT_EQ(TakeBrokenRules(), std::vector<int>({57}));
}

TEST_F(Order, AChainOfTwoThousandStreamsIsOrdered) {
  CUstream last = a_;
  for (int i = 0; i < 2000; ++i) {
    CUstream next = NewStream();
    CU(cuStreamWaitEvent(next, RecordOn(last), 0));
    CU(cuMemsetD32Async(page_ + sizeof(uint32_t) * (i % 7), i, 1, next));
    last = next;
  }
  CU(cuStreamSynchronize(last));
  EXPECT_EQ(WordAt(page_ + sizeof(uint32_t) * (1999 % 7)), 1999U);
}

}  // namespace
}  // namespace unfrag::sim
