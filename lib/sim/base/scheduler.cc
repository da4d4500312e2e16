#include "lib/sim/base/scheduler.h"

#include <algorithm>
#include <random>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "lib/sim/base/thread_state.h"

namespace unfrag::sim {
namespace {

bool ByTimelineThenLatest(const Point& a, const Point& b) {
  return a.timeline == b.timeline ? a.position > b.position : a.timeline->index < b.timeline->index;
}

std::shared_ptr<const Clock> Merge(const Timeline& timeline, const Snapshot& snapshot) {
  Clock clock = snapshot.before ? *snapshot.before : Clock();
  clock.insert(std::lower_bound(clock.begin(), clock.end(), snapshot.point, ByTimelineThenLatest),
               snapshot.point);
  if (timeline.before) {
    const auto own = clock.insert(clock.end(), timeline.before->begin(), timeline.before->end());
    std::inplace_merge(clock.begin(), own, clock.end(), ByTimelineThenLatest);
  }
  const auto same_timeline = [](Point a, Point b) { return a.timeline == b.timeline; };
  clock.erase(std::unique(clock.begin(), clock.end(), same_timeline), clock.end());
  std::erase_if(clock, [&](Point point) { return point.timeline == &timeline || point.Seen(); });
  return std::make_shared<const Clock>(std::move(clock));
}

void See(Point point) {
  if (!point.Seen()) point.timeline->seen = point.position;
}

}  // namespace

bool Timeline::Follows(Point point) const {
  if (point.timeline == this || point.Seen()) return true;
  if (!before) return false;
  const auto it = std::partition_point(before->begin(), before->end(), [&](Point known) {
    return known.timeline->index < point.timeline->index;
  });
  return it != before->end() && it->timeline == point.timeline && it->position >= point.position;
}

Timeline& Scheduler::Open(int device, uint64_t stream_id) {
  Timeline* timeline = nullptr;
  if (!closed_.empty() && closed_.front()->Last().Seen()) {
    timeline = closed_.front();
    closed_.pop_front();
    timeline->before = nullptr;
  } else {
    timeline = &timelines_.emplace_back();
    timeline->index = timelines_.size();
  }
  timeline->device = device;
  timeline->stream_id = stream_id;
  return *timeline;
}

uint64_t Scheduler::Issue(Timeline& timeline) {
  if (!std::exchange(timeline.listed_busy, true)) busy_.push_back(&timeline);
  if (!std::exchange(timeline.listed_unseen, true)) unseen_.push_back(&timeline);
  return ++timeline.issued;
}

void Scheduler::Queue(Timeline& timeline, std::function<void()> effect) {
  const uint64_t position = Issue(timeline);
  if (effect) timeline.queue.push_back({.position = position, .effect = std::move(effect)});
}

void Scheduler::QueueHostFunction(Timeline& timeline, std::function<void()> function) {
  // By running at all, the function tells the host that the work before it has ended.
  Queue(timeline, [earlier = timeline.Snap()] { Observe(earlier); });
  timeline.queue.push_back(
      {.position = timeline.issued, .effect = std::move(function), .on_host = true});
}

void Scheduler::QueueWait(Timeline& timeline, const Snapshot& snapshot) {
  if (timeline.Follows(snapshot.point)) return;
  timeline.before = Merge(timeline, snapshot);
  const uint64_t position = Issue(timeline);
  if (!snapshot.point.Done()) timeline.queue.push_back({position, snapshot.point});
}

void Scheduler::QueueJoin(Timeline& timeline) {
  timeline.is_join = true;
  std::erase_if(unseen_, [](Timeline* other) {
    other->listed_unseen = !other->Last().Seen();
    return !other->listed_unseen;
  });
  for (Timeline* other : std::vector(unseen_)) {
    if (other->device == timeline.device) QueueWait(timeline, other->Snap());
  }
  CatchUp(timeline.Last());
}

bool Scheduler::CatchUp(Point point) {
  if (point.Done() || !point.timeline->is_join) return point.Done();
  std::deque<Timeline::Work>& waits = point.timeline->queue;
  while (!waits.empty() && waits.front().after.Done()) waits.pop_front();
  point.timeline->done = waits.empty() ? point.timeline->issued : waits.front().position - 1;
  return point.Done();
}

void Scheduler::QueueHeld(Timeline& timeline) {
  timeline.queue.push_back({.position = Issue(timeline), .held = true});
}

void Scheduler::ReleaseHeld() {
  for (Timeline* timeline : busy_) {
    for (Timeline::Work& work : timeline->queue) work.held = false;
  }
}

void Scheduler::ReportDeadlock(const Timeline& held) {
  ++ledger_.totals.deadlocks;
  ledger_.Breach(97, absl::StrCat("deadlock: the host waits for work on stream ", held.stream_id,
                                  " that cannot end until the host goes on"));
}

void Scheduler::RunFront(Timeline& timeline) {
  const Timeline::Work work = std::move(timeline.queue.front());
  timeline.queue.pop_front();
  if (work.on_host) {
    timeline.in_host_function = true;
    lock_.unlock();
    RunAsCallback(work.effect);
    lock_.lock();
    timeline.in_host_function = false;
    host_function_ended_.notify_all();
  } else if (work.effect) {
    work.effect();
  }
}

bool Scheduler::RunTo(Point point, AtHeld at_held) {
  absl::InlinedVector<Point, 8> goals = {point};
  while (!goals.empty()) {
    const Point goal = goals.back();
    if (goal.Done()) {
      goals.pop_back();
      continue;
    }
    Timeline& timeline = *goal.timeline;
    if (timeline.in_host_function) {
      host_function_ended_.wait(lock_);
    } else if (timeline.queue.empty() || timeline.queue.front().position > goal.position) {
      timeline.done = goal.position;
    } else {
      const Timeline::Work& next = timeline.queue.front();
      timeline.done = next.position - 1;
      if (next.held) {
        if (at_held == AtHeld::kStop) return false;
        ReportDeadlock(timeline);  // The work then ends, so that the test can go on to fail.
      }
      if (next.after.Done()) {
        RunFront(timeline);
      } else {
        goals.push_back(next.after);
      }
    }
  }
  return true;
}

void Scheduler::ForgetIdle() {
  std::erase_if(busy_, [](Timeline* timeline) {
    timeline->listed_busy = !timeline->Last().Done();
    return !timeline->listed_busy;
  });
}

void Scheduler::RunAll() {
  if (busy_.empty()) return;
  const absl::InlinedVector<Timeline*, 8> busy(busy_.begin(), busy_.end());
  for (Timeline* timeline : busy) {
    if (!timeline->in_host_function) Run(timeline->Last());
  }
  ForgetIdle();
}

void Scheduler::BlockOnAll() {
  absl::InlinedVector<Point, 8> ends;
  for (Timeline* timeline : busy_) ends.push_back(timeline->Last());
  for (const Point end : ends) Block(end);
  ForgetIdle();
}

void Scheduler::RunAny(uint64_t seed, uint64_t count) {
  // Neighbouring seeds must give unrelated choices, so the seed is spread and the high bits taken.
  std::linear_congruential_engine<uint64_t, 6364136223846793005U, 1442695040888963407U, 0> random(
      seed * 0x9e3779b97f4a7c15U);
  absl::flat_hash_set<const Timeline*> stuck;
  for (ForgetIdle(); count > 0 && stuck.size() < busy_.size(); ForgetIdle()) {
    Timeline* timeline = busy_[(random() >> 33) % busy_.size()];
    if (Run({timeline, timeline->done + 1})) {
      --count;
    } else {
      stuck.insert(timeline);
    }
  }
}

void Scheduler::Observe(const Snapshot& snapshot) {
  if (snapshot.point.Seen()) return;
  See(snapshot.point);
  if (snapshot.before) std::for_each(snapshot.before->begin(), snapshot.before->end(), See);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the original may go while work runs.
void Scheduler::Await(Snapshot snapshot) {
  Block(snapshot.point);
  Observe(snapshot);
}

void Scheduler::AwaitDevice(int device) {
  std::vector<Snapshot> snapshots;
  for (Timeline* timeline : unseen_) {
    if (device == kAllDevices || timeline->device == device) snapshots.push_back(timeline->Snap());
  }
  for (Snapshot& snapshot : snapshots) Await(std::move(snapshot));
  std::erase_if(unseen_, [](Timeline* timeline) {
    timeline->listed_unseen = !timeline->Last().Seen();
    return !timeline->listed_unseen;
  });
  ForgetIdle();
}

uint64_t Scheduler::PendingWork() const {
  uint64_t count = 0;
  for (const Timeline* timeline : busy_) count += timeline->issued - timeline->done;
  return count;
}

}  // namespace unfrag::sim
