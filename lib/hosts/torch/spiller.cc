#include "spiller.h"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <bit>
#include <mutex>

namespace unfrag::torch_adapter {
namespace {

// Sizes, as the number of them that fill the device.
//
// An eviction frees this much more than is missing, since each shortage is a slow miss.
constexpr int64_t kMarginsPerDevice = 128;
// Write-behind has a round whenever the job has grown by this much.
constexpr int64_t kRoundsPerDevice = 64;
// It expects a step to need this much more than the longest one so far.
constexpr int64_t kAllowancesPerDevice = 32;
// While a step evicts, copies stay ahead by the largest eviction so far, within these bounds. The
// last of them turn out to be needless, yet take host memory and slow the backward pass's copies.
constexpr int64_t kLeastLeadsPerDevice = 32;
constexpr int64_t kLargestLeadsPerDevice = 8;
// To spare remaps, such a step lets this much lie free in gaps: at first, and at most.
constexpr int64_t kFirstGapsPerDevice = 64;
constexpr int64_t kLargestGapsPerDevice = 16;
// Prefetching leaves the backward pass this much room, and more once that has proved too little.
constexpr int64_t kBackwardRoomsPerDevice = 10;
constexpr int64_t kLargestBackwardRoomsPerDevice = 3;

// The gaps may grow by a byte for this many that have spilled.
constexpr int64_t kSpilledPerGapByte = 6;
// A forward pass makes activations about this many times as fast as the link carries them away.
constexpr int64_t kGrowthPerCopiedByte = 3;
// Write-behind stops after this many rounds with no eviction: a hundred steps or so.
constexpr int kMostIdleRounds = 64 * kRoundsPerDevice;

int64_t SizeOf(const Activation& activation) { return static_cast<int64_t>(activation.bytes); }

int64_t LiveBytesOnDevice(DeviceIndex device) {
  const unfrag_stats stats = CoreStats(device);
  return static_cast<int64_t>(stats.live_bytes - stats.overflow_live_bytes);
}

}  // namespace

// One thread at a time spills, on all devices. False if this one may not: moving a tensor
// allocates, which leads back here.
class Spiller::Turn {
 public:
  Turn() {
    if (mine_ || !interpreter::Available()) return;
    lock_ = interpreter::Lock(mutex_);
    mine_ = true;
  }
  ~Turn() {
    if (lock_) mine_ = false;
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  explicit operator bool() const { return lock_.owns_lock(); }

 private:
  static inline std::mutex mutex_;
  static inline constinit thread_local bool mine_ = false;
  std::unique_lock<std::mutex> lock_;
};

void Spiller::AwaitMoves() { const Turn turn; }

Spiller::Totals Spiller::totals() const {
  const Turn turn;
  return totals_;
}

int64_t Spiller::FreeBytes() const { return full_ - LiveBytesOnDevice(device_.index); }

int64_t Spiller::FreeHostBytes() const {
  return static_cast<int64_t>(unfrag_overflow_cap(Core(device_.index)) -
                              CoreStats(device_.index).overflow_live_bytes);
}

// Activations die unannounced, so they are counted again. Returns the bytes that have been copied
// out and are still on the device.
int64_t Spiller::Recount() {
  activations_.ForgetTheDead();
  int64_t copied_out = 0;
  spilled_ = 0;
  for (const auto& activation : activations_.OldestFirst()) {
    if (activation->spilled) {
      spilled_ += SizeOf(*activation);
    } else if (activation->copied) {
      copied_out += SizeOf(*activation);
    }
  }
  if (spilled_ == 0) most_spilled_in_earlier_steps_ = most_spilled_;
  any_moved_ = spilled_ + copied_out > 0;
  return copied_out;
}

// --- The way out ---

bool Spiller::Relieve(const unfrag_shortage& shortage) {
  const Turn turn;
  if (!turn || mover_.Capturing()) return false;
  const auto missing = static_cast<int64_t>(shortage.bytes);
  const auto request = static_cast<int64_t>(shortage.request_bytes);
  full_ = std::max<int64_t>(LiveBytesOnDevice(device_.index) + request - missing, 0);
  const NodePtr running = torch::autograd::get_current_node();
  WatchBackwardPasses();
  Recount();
  // The oldest go first, so a survey is seldom needed. It is slow if the collector seldom runs.
  if (Evict(missing, running.get())) return true;
  activations_.Survey(interpreter::Reach::kYoung);
  if (Evict(missing, running.get())) return true;

  // Looking through all of Python's objects is slower, so it gets rarer while it finds nothing and
  // no more have grown old.
  const uint64_t promotions = interpreter::CountPromotions();
  if (std::exchange(promotions_, promotions) != promotions) fruitless_shortages_ = 0;
  if (!std::has_single_bit(++fruitless_shortages_)) return false;
  activations_.Survey(interpreter::Reach::kAll);
  if (!Evict(missing, running.get())) return false;
  fruitless_shortages_ = 0;
  return true;
}

// None if all of them would not be enough, as when cuDNN asks for a workspace that it can do
// without.
Spiller::Victims Spiller::ChooseVictims(int64_t missing, const Node* running) {
  Victims candidates;
  for (const auto& activation : activations_.OldestFirst()) {
    const bool takes_room = !activation->spilled || activation->copied;
    if (takes_room && activation->alive()) candidates.push_back(activation.get());
  }
  // What a backward pass has left behind, as in a retained graph, is needed last of all.
  if (running != nullptr) {
    const Position now = Position::Of(*running);
    std::stable_partition(candidates.begin(), candidates.end(), [&](const Activation* one) {
      return one->position.thread == now.thread && one->position > now;
    });
  }
  Victims victims;
  int64_t found = 0;
  int64_t host_bytes = FreeHostBytes();
  for (Activation* candidate : candidates) {
    if (found >= missing + full_ / kMarginsPerDevice) break;
    const int64_t host_bytes_needed = candidate->copied ? 0 : SizeOf(*candidate);
    if (host_bytes_needed > host_bytes) continue;
    // One that is on its way back only has its return cancelled.
    if (!candidate->spilled && !mover_.CanMove(*candidate, running)) continue;
    victims.push_back(candidate);
    found += SizeOf(*candidate);
    host_bytes -= host_bytes_needed;
  }
  return found >= missing ? victims : Victims();
}

bool Spiller::Evict(int64_t missing, const Node* running) {
  bool freed = false;
  for (Activation* victim : ChooseVictims(missing, running)) {
    if (victim->spilled) {
      mover_.Cancel(*victim, Mover::Reuse::kMakeStreamWait);
      cancelled_prefetches_ += SizeOf(*victim);
      freed = true;
      continue;
    }
    if (!MoveOut(*victim, running)) break;
    freed = true;
  }
  if (!freed) return false;
  largest_eviction_ = std::max(largest_eviction_, missing);
  rounds_since_eviction_ = 0;
  device_.spilling = true;
  return true;
}

bool Spiller::MoveOut(Activation& victim, const Node* running) {
  const bool after_copy = mover_.Finish(victim, running);
  if (!after_copy && !(CopyOut(victim, running) && mover_.Finish(victim, running))) return false;
  if (totals_.evicted == 0) {
    TORCH_WARN("unfrag: device ", int{device_.index},
               " is full, so activations spill to host memory until the backward pass needs "
               "them. Steps that do not fit are slower, above all the first. Those that fit may be "
               "a little slower too.");
  }
  totals_.evicted += SizeOf(victim);
  totals_.evicted_after_copy += after_copy ? SizeOf(victim) : 0;
  spilled_ += SizeOf(victim);
  most_spilled_ = std::max(most_spilled_, spilled_);
  return true;
}

// The core remaps before it asks for an eviction. But beside a copy to the host, mapping a chunk
// can take a millisecond. The next activations to leave lie side by side, so their room soon fits.
void* Spiller::AllocateInGap(size_t bytes, cudaStream_t stream) {
  unfrag_allocator* core = Core(device_.index);
  void* address = nullptr;
  const auto fits = [&] {
    Check(unfrag_try_allocate(core, bytes, stream, &address));
    return address != nullptr;
  };
  if (fits() || torch::autograd::get_current_node()) return address;
  const Turn turn;
  if (!turn || spilled_ == 0 || unfrag_overflow_cap(core) == 0 || mover_.Capturing())
    return nullptr;
  Recount();
  const int64_t most_free = std::min(full_ / kFirstGapsPerDevice + spilled_ / kSpilledPerGapByte,
                                     full_ / kLargestGapsPerDevice);
  if (spilled_ == 0 || static_cast<int64_t>(bytes) > most_free) return nullptr;
  for (const auto& activation : activations_.OldestFirst()) {
    if (activation->spilled || !activation->copied) continue;
    if (FreeBytes() + SizeOf(*activation) > most_free) break;
    if (MoveOut(*activation, nullptr) && fits()) break;
  }
  return address;
}

bool Spiller::CopyOut(Activation& activation, const Node* running) {
  if (!mover_.Start(activation, running)) return false;
  totals_.copied_out += SizeOf(activation);
  any_moved_ = true;
  return true;
}

// The profiler's callbacks see every node start, on its own stream, with no hook on the graph.
void Spiller::WatchBackwardPasses() {
  static Heap& heap = device_.heap;
  static std::once_flag once;
  std::call_once(once, [] {
    const auto before_node = [](const at::RecordFunction&) -> std::unique_ptr<at::ObserverContext> {
      const NodePtr node = torch::autograd::get_current_node();
      if (!node || heap.closed()) return nullptr;
      for (const auto& device : heap.devices()) {
        WarnOnFailure([&] { device->spiller->BeforeNode(*node); });
      }
      return nullptr;
    };
    at::addGlobalCallback(
        at::RecordFunctionCallback(before_node).scopes({at::RecordScope::BACKWARD_FUNCTION}));
  });
}

void Spiller::NoticeAllocation() {
  // This counts each activation once, on whichever side it is.
  const auto allocated = static_cast<int64_t>(device_.heap.ledger().AllocatedBytes(device_.index));
  const int64_t growth = allocated - low_water_;
  if (growth >= 0 && growth < full_ / kRoundsPerDevice) return;
  low_water_ = allocated;
  const bool in_backward = torch::autograd::get_current_node() && !c10::GradMode::is_enabled();
  if (growth > 0 && !in_backward) WriteBehind(growth);
}

// Copies the oldest activations out while they still have room, so that evicting them costs
// nothing. A step's peak is not known in advance: it is expected to need what the longest one did.
void Spiller::WriteBehind(int64_t growth) {
  const Turn turn;
  if (!turn || mover_.Capturing()) return;
  if (++rounds_since_eviction_ > kMostIdleRounds) {
    device_.spilling = false;
    most_spilled_ = largest_eviction_ = 0;
    return;
  }
  // Start only as early as the link needs to have it all out by the time that the device is full.
  const int64_t too_early = std::max<int64_t>(FreeBytes(), 0) / kGrowthPerCopiedByte;
  const int64_t allowance = full_ / kAllowancesPerDevice;
  if (too_early >= most_spilled_ + allowance && !any_moved_) return;

  const int64_t copied_out = Recount();
  const int64_t expected = most_spilled_in_earlier_steps_ + allowance - spilled_;
  // Keep to the link's pace, so that a step that fits never waits for a backlog.
  copy_credit_ = std::min(copy_credit_ + growth / kGrowthPerCopiedByte,
                          std::max<int64_t>(expected - too_early - copied_out, 0));
  // Making host memory takes ten times as long as copying to it, which is too dear for a guess.
  const unfrag_stats stats = CoreStats(device_.index);
  copy_credit_ = std::min(copy_credit_,
                          static_cast<int64_t>(stats.overflow_bytes - stats.overflow_live_bytes));
  int64_t wanted = copy_credit_;
  if (spilled_ > 0) {
    const int64_t lead =
        std::clamp(largest_eviction_, full_ / kLeastLeadsPerDevice, full_ / kLargestLeadsPerDevice);
    const bool longest_yet = spilled_ > most_spilled_in_earlier_steps_;
    wanted = std::max(wanted, (longest_yet ? lead : std::min(lead, expected)) - copied_out);
  }
  wanted = CopyOldestOut(wanted);
  if (wanted <= 0) return;
  activations_.Survey(interpreter::Reach::kNewest);
  CopyOldestOut(wanted);
}

// Returns how many bytes it lacked activations for.
int64_t Spiller::CopyOldestOut(int64_t wanted) {
  const NodePtr running = torch::autograd::get_current_node();
  for (const auto& activation : activations_.OldestFirst()) {
    if (wanted <= 0) break;
    if (activation->spilled || activation->copied || !mover_.CanMove(*activation, running.get())) {
      continue;
    }
    if (SizeOf(*activation) > FreeHostBytes() || !CopyOut(*activation, running.get())) return 0;
    wanted -= SizeOf(*activation);
    if (copy_credit_ > 0) copy_credit_ -= SizeOf(*activation);
  }
  return wanted;
}

// --- The way back ---

void Spiller::BeforeNode(Node& node) {
  const bool accumulates_gradient = node.sequence_nr() == UINT64_MAX;
  if (accumulates_gradient || !(any_moved_ || IsPythonNode(node))) return;
  const Turn turn;
  if (!turn) return;
  const auto even_on_failure = c10::make_scope_exit([&] { activations_.NoticeStart(node); });
  if (any_moved_) ReturnFor(node);
}

void Spiller::ReturnFor(const Node& node) {
  if (spilled_ > 0 && !activations_.Surveyed(node)) activations_.Survey(interpreter::Reach::kNone);
  const Activations::List saved = activations_.SavedBy(node);
  if (saved.empty() && spilled_ == 0) return;
  Activations::List older = activations_.OlderThan(Position::Of(node));
  while (!older.empty() && !older.back()->alive()) older = older.first(older.size() - 1);
  Activation* next = older.empty() ? nullptr : older.back().get();
  if ((std::exchange(next_needed_, next) == next && saved.empty()) || mover_.Capturing()) return;

  for (const auto& activation : saved) {
    if (activation->spilled) {
      BringBack(*activation, node);
    } else {
      // A step that has spilled is short of room. Any other should not wait for the link.
      using enum Mover::Reuse;
      mover_.Cancel(*activation, spilled_ > 0 ? kMakeStreamWait : kOnceCopied);
    }
  }
  if (spilled_ == 0) return;
  // A checkpoint's inputs are saved by a node that never runs, so the next one returns early.
  if (next != nullptr && next->spilled && FinishReturn(*next)) {
    totals_.returned_after_copy += SizeOf(*next);
  }
  Prefetch(older);
}

// If there is no room for it, the node reads it from host memory.
void Spiller::BringBack(Activation& activation, const Node& node) {
  if (FinishReturn(activation)) {
    totals_.returned_after_copy += SizeOf(activation);
    return;
  }
  if (!mover_.CanMove(activation, nullptr))
    return mover_.Cancel(activation, Mover::Reuse::kOnceCopied);
  if (const int64_t missing = SizeOf(activation) - FreeBytes(); missing > 0) Evict(missing, &node);
  while (!mover_.Start(activation, nullptr)) {
    if (!Evict(/*missing=*/1, &node)) return;
  }
  FinishReturn(activation);
}

bool Spiller::FinishReturn(Activation& activation) {
  if (!mover_.Finish(activation, nullptr)) return false;
  totals_.returned += SizeOf(activation);
  spilled_ -= SizeOf(activation);
  return true;
}

void Spiller::Prefetch(Activations::List needed_last_first) {
  int64_t room = FreeBytes() - std::min(full_ / kBackwardRoomsPerDevice + cancelled_prefetches_,
                                        full_ / kLargestBackwardRoomsPerDevice);
  for (auto next = needed_last_first.rbegin(); next != needed_last_first.rend() && room > 0;
       ++next) {
    Activation& activation = **next;
    if (!activation.spilled || activation.copied || !activation.alive()) continue;
    room -= SizeOf(activation);
    if (room < 0 || !mover_.CanMove(activation, nullptr)) continue;
    if (!mover_.Start(activation, nullptr)) {
      full_ = LiveBytesOnDevice(device_.index);
      return;
    }
  }
}

}  // namespace unfrag::torch_adapter
