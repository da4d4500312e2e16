#ifndef UNFRAG_PERF_BENCH_SIDE_H_
#define UNFRAG_PERF_BENCH_SIDE_H_

#include <barrier>
#include <deque>
#include <future>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "perf/bench/bench.h"
#include "perf/bench/script.h"
#include "perf/bench/turns.h"

namespace unfrag::tool {

// One allocator's part in a comparison, with a thread for each script.
class Side {
 public:
  Side(const Gpu& gpu, Peer& peer, const std::vector<Script>& scripts,
       absl::Span<const Gpu::Owned<CUstream_st>> streams)
      : gpu_(gpu) {
    for (const Script& script : scripts) {
      players_.emplace_back(script, peer, streams).WarmUp();
      pairs_ += script.pairs;
    }
  }

  Turn Play() {
    return TakeTurn(gpu_, pairs_, [&] {
      return players_.size() == 1 ? players_.front().TimeRound() : TimeThreads();
    });
  }

 private:
  // By the wall clock, because waiting for a lock is the point.
  double TimeThreads() {
    std::vector<int64_t> times;
    times.reserve(2);
    std::barrier gate(std::ssize(players_), [&]() noexcept { times.push_back(WallNow()); });
    std::vector<std::future<void>> threads;
    threads.reserve(players_.size());
    for (Player& player : players_) {
      threads.push_back(std::async(std::launch::async, [&] {
        const absl::Status bound = gpu_.MakeCurrent();
        gate.arrive_and_wait();
        const absl::Cleanup leave = [&] { gate.arrive_and_drop(); };
        Require(bound);
        player.PlayRound();
      }));
    }
    for (std::future<void>& thread : threads) thread.get();
    return static_cast<double>(times.back() - times.front()) / static_cast<double>(pairs_);
  }

  const Gpu& gpu_;
  std::deque<Player> players_;
  size_t pairs_ = 0;
};

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_BENCH_SIDE_H_
