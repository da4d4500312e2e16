#ifndef UNFRAG_TORCH_ADAPTER_SIDE_STREAMS_H_
#define UNFRAG_TORCH_ADAPTER_SIDE_STREAMS_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "common.h"

namespace unfrag::torch_adapter {

// Knows which of a device's side streams PyTorch has handed out, to Python or to C++.
//
// PyTorch makes 32 for each priority when the first is asked for, hands them out in turn, and tells
// nobody. Counting them all as in use would be safe, but makes each poll of the streams take
// hundreds of driver calls. So this finds PyTorch's turn counters, as the only words of its library
// that move in step with the turns taken, and reads them. If that fails, all count as in use.
class SideStreams {
 public:
  explicit SideStreams(DeviceIndex device)
      : first_(CUDAStream::unpack3(kFirstId, device, c10::kCUDA)) {}

  // Whether any was handed out since the last Update. Takes no lock.
  bool Changed() const {
    if (!made_.load(std::memory_order_acquire)) return first_.stream() != nullptr;
    uint32_t turns = 0;
    for (const Rota& rota : rotas_) turns += rota.counter->load(std::memory_order_relaxed);
    return turns != turns_seen_.load(std::memory_order_acquire);
  }

  // Calls `notice` with each stream that was ever handed out. Not thread-safe.
  template <typename Notice>
  void Update(Notice notice) {
    if (rotas_[0].streams.empty()) Survey();
    uint32_t turns = 0;
    for (const Rota& rota : rotas_) {
      const uint32_t count = rota.counter->load();
      turns += count;
      const size_t used = std::min<size_t>(count - rota.our_turns, rota.streams.size());
      std::for_each_n(rota.streams.begin(), used, notice);
    }
    turns_seen_ = turns;
    made_ = true;
  }

 private:
  using Counter = std::atomic<uint32_t>;

  static constexpr c10::StreamId kFirstId = 3;
  static constexpr uint32_t kStreamsPerPriority = 32;
  static inline const Counter kAllInUse = UINT32_MAX;

  // The streams of one priority.
  struct Rota {
    const Counter* counter = &kAllInUse;
    uint32_t our_turns = 0;
    std::vector<CUDAStream> streams;  // In the order of their turns.
  };

  void Survey();
  Rota SurveyPriority(int priority) const;

  const CUDAStream first_;  // Its handle is null until PyTorch has made the streams.
  std::atomic<bool> made_ = false;
  Counter turns_seen_ = 0;
  std::array<Rota, c10::cuda::max_compile_time_stream_priorities> rotas_;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_SIDE_STREAMS_H_
