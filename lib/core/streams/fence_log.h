#ifndef UNFRAG_LIB_CORE_STREAMS_FENCE_LOG_H_
#define UNFRAG_LIB_CORE_STREAMS_FENCE_LOG_H_

#include <cuda.h>

#include <vector>

#include "absl/status/status.h"
#include "lib/core/base/pending.h"
#include "lib/core/driver/driver.h"

namespace unfrag::internal {

// An event that completes after all of its stream's work for the ticks from `first` to `last`.
struct Fence {
  CUevent event;
  Tick first;
  Tick last;
};

// The fences on one stream that the host has not yet seen complete, oldest first. Their number is
// bounded, and their events are reused.
class FenceLog {
 public:
  FenceLog() = default;
  FenceLog(const FenceLog&) = delete;
  FenceLog& operator=(const FenceLog&) = delete;

  bool empty() const { return fences_.empty(); }
  const Fence& newest() const { return fences_.back(); }
  // The first tick with work that may still run.
  Tick first_open() const { return empty() ? kEndOfTime : fences_.front().first; }
  // The oldest fence that ends all work up to `tick`, which must be at least first_open().
  const Fence& Covering(Tick tick) const;

  // With no handle, `stream` stands for the whole device.
  absl::Status Record(const Driver& driver, StreamRef stream, Tick first, Tick last);
  // Asks the driver which fences are complete, and forgets those.
  absl::Status Poll(const Driver& driver);
  // Forgets the fences up to `tick`, which the host knows to be complete.
  void PassThrough(Tick tick);
  // Keeps those that the driver would not destroy, for another try.
  absl::Status DestroyEvents(const Driver& driver);

 private:
  static constexpr size_t kMostFences = 128;

  void Thin();

  std::vector<Fence> fences_;
  std::vector<CUevent> unused_events_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_STREAMS_FENCE_LOG_H_
