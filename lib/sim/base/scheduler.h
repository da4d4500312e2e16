#ifndef UNFRAG_LIB_SIM_BASE_SCHEDULER_H_
#define UNFRAG_LIB_SIM_BASE_SCHEDULER_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "lib/sim/base/ledger.h"

namespace unfrag::sim {

struct Timeline;

// All of a timeline's work up to a position. The default one is no work at all.
struct Point {
  Timeline* timeline = nullptr;
  uint64_t position = 0;

  bool Done() const;  // The device has finished it.
  bool Seen() const;  // The host knows that.
};

// A sparse vector clock, sorted by timeline. It may leave out what the host has seen.
using Clock = std::vector<Point>;

// A point with everything that is ordered before it: what an event holds.
struct Snapshot {
  Point point;
  std::shared_ptr<const Clock> before;
};

// The work of one stream, numbered from 1. Always, seen <= done <= issued.
struct Timeline {
  // Only work that has an effect or a dependency is stored. Stand-in kernels have neither.
  struct Work {
    uint64_t position = 0;
    Point after;
    std::function<void()> effect;
    bool on_host = false;
    bool held = false;
  };

  Point Last() { return {this, issued}; }
  Snapshot Snap() { return {Last(), before}; }

  // Whether work queued here from now on is certain to start after `point` has ended.
  bool Follows(Point point) const;

  size_t index = 0;
  int device = 0;
  uint64_t stream_id = 0;
  uint64_t issued = 0;
  uint64_t done = 0;
  uint64_t seen = 0;
  std::shared_ptr<const Clock> before;
  std::deque<Work> queue;
  bool is_join = false;
  bool in_host_function = false;
  bool listed_busy = false;
  bool listed_unseen = false;
};

inline bool Point::Done() const { return timeline == nullptr || timeline->done >= position; }
inline bool Point::Seen() const { return timeline == nullptr || timeline->seen >= position; }

// Orders work and runs it on demand, on the thread that asks. The calls that run work release the
// simulator's lock around host functions, so a stream or event may be gone when they return.
class Scheduler {
 public:
  static constexpr int kAllDevices = -1;

  Scheduler(std::mutex& lock, Ledger& ledger) : lock_(lock), ledger_(ledger) {}

  // A timeline outlives its stream. It is used again once the host has seen all its work end.
  Timeline& Open(int device, uint64_t stream_id);
  void Close(Timeline& timeline) { closed_.push_back(&timeline); }

  void Queue(Timeline& timeline, std::function<void()> effect = nullptr);
  void QueueHostFunction(Timeline& timeline, std::function<void()> function);
  void QueueWait(Timeline& timeline, const Snapshot& snapshot);

  // The timeline follows all that its device has been given, and ends as soon as that has.
  void QueueJoin(Timeline& timeline);
  // Whether the point is done. A join moves on over the work that is.
  static bool CatchUp(Point point);

  // Held work cannot end until it is released. To block on it is a deadlock (rule 97).
  void QueueHeld(Timeline& timeline);
  void ReleaseHeld();

  // These run work, short of what is held, without the host learning of it.
  bool Run(Point point) { return RunTo(point, AtHeld::kStop); }  // Whether it got there.
  void RunAll();
  void RunAny(uint64_t seed, uint64_t count);

  // These block the host until work has ended, but promise it nothing.
  void Block(Point point) { RunTo(point, AtHeld::kDeadlock); }
  void BlockOnAll();

  // These block the host, and tell it.
  void Await(Snapshot snapshot);
  void AwaitDevice(int device);

  // Tells the host of work that is done.
  static void Observe(const Snapshot& snapshot);

  uint64_t PendingWork() const;

 private:
  enum class AtHeld { kStop, kDeadlock };

  bool RunTo(Point point, AtHeld at_held);
  void ReportDeadlock(const Timeline& held);
  uint64_t Issue(Timeline& timeline);
  void RunFront(Timeline& timeline);
  void ForgetIdle();

  std::mutex& lock_;
  Ledger& ledger_;
  std::condition_variable_any host_function_ended_;
  std::deque<Timeline> timelines_;
  std::deque<Timeline*> closed_;
  std::vector<Timeline*> busy_;    // At least those with done < issued.
  std::vector<Timeline*> unseen_;  // At least those with seen < issued.
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_BASE_SCHEDULER_H_
