#ifndef UNFRAG_TORCH_ADAPTER_SPILLER_H_
#define UNFRAG_TORCH_ADAPTER_SPILLER_H_

#include <atomic>
#include <cstdint>
#include <vector>

#include "activations.h"
#include "heap.h"
#include "mover.h"

namespace unfrag::torch_adapter {

// Decides which of a device's activations go to host memory, and when they return. It does nothing
// until the device first fills. See docs/overflow.md.
class Spiller {
 public:
  // Bytes since the start, in the order of SpillStats in _spill.py.
  struct Totals {
    int64_t copied_out = 0;
    int64_t evicted = 0;
    int64_t evicted_after_copy = 0;
    int64_t returned = 0;
    int64_t returned_after_copy = 0;
  };

  explicit Spiller(Device& device) : device_(device), activations_(device.index), mover_(device) {}

  // Evicts for a request that does not fit, and says whether to try it again.
  bool Relieve(const unfrag_shortage& shortage);
  // Call it before each large allocation while the device is `spilling`. Returns a block that took
  // no remap, or null if the core must be asked.
  void* AllocateInGap(size_t bytes, cudaStream_t stream);
  // Call it after each large allocation while the device is `spilling`.
  void NoticeAllocation();
  // Returns once no move is under way. Call it when a capture has been announced.
  static void AwaitMoves();

  Totals totals() const;

 private:
  class Turn;
  using Victims = std::vector<Activation*>;

  void WatchBackwardPasses();
  int64_t FreeBytes() const;
  int64_t FreeHostBytes() const;
  int64_t Recount();

  bool Evict(int64_t missing, const Node* running);
  bool MoveOut(Activation& victim, const Node* running);
  Victims ChooseVictims(int64_t missing, const Node* running);
  void WriteBehind(int64_t growth);
  int64_t CopyOldestOut(int64_t wanted);
  bool CopyOut(Activation& activation, const Node* running);

  void BeforeNode(Node& node);
  void ReturnFor(const Node& node);
  void BringBack(Activation& activation, const Node& node);
  bool FinishReturn(Activation& activation);
  void Prefetch(Activations::List needed_last_first);

  Device& device_;
  std::atomic<int64_t> full_ = 0;        // The live bytes at which the device last filled.
  std::atomic<int64_t> low_water_ = 0;   // The least allocated bytes since the last write-behind.
  std::atomic<bool> any_moved_ = false;  // Whether any activation may be spilled, or have a twin.

  // The rest needs a Turn.
  Activations activations_;
  Mover mover_;
  Totals totals_;
  int64_t spilled_ = 0;
  int64_t most_spilled_ = 0;
  int64_t most_spilled_in_earlier_steps_ = 0;
  int64_t largest_eviction_ = 0;
  int64_t copy_credit_ = 0;
  int64_t cancelled_prefetches_ = 0;
  int rounds_since_eviction_ = 0;
  unsigned fruitless_shortages_ = 0;
  uint64_t promotions_ = 0;
  const Activation* next_needed_ = nullptr;  // Only compared.
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_SPILLER_H_
