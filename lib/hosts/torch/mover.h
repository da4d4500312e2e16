#ifndef UNFRAG_TORCH_ADAPTER_MOVER_H_
#define UNFRAG_TORCH_ADAPTER_MOVER_H_

#include <optional>
#include <vector>

#include "activations.h"
#include "heap.h"

namespace unfrag::torch_adapter {

// Moves cold activations from the device to host memory and back, without ever making the host
// wait. Both ways take the same two steps. Start copies the storage to its twin, a new block on the
// other side. Finish makes the twin the storage's memory, and frees the old block.
//
// Kernels can use a host block too. So a storage always points at its contents, and a reader that
// nobody foresaw is slow but right. Not thread-safe.
class Mover {
 public:
  explicit Mover(Device& device) : heap_(device.heap), device_(device) {}

  // Nothing may move during a graph capture.
  bool Capturing();
  // These three return false if the activation is not cold, or must stay where it is.
  bool CanMove(const Activation& activation, const Node* running);
  // Also false if the other side has no room.
  bool Start(Activation& activation, const Node* running);
  // Also false if the storage was written after Start, and then it cancels.
  bool Finish(Activation& activation, const Node* running);

  // What becomes of two blocks whose copy may still be under way.
  enum class Reuse { kMakeStreamWait, kOnceCopied };
  // Frees the twin, if there is one. Ending the watch for writes changes the storage, which another
  // thread may be using unless it is cold. If it is not, a twin on the host stays. One on the
  // device goes all the same, and the storage stays watched, and so stays where it is.
  void Cancel(Activation& activation, Reuse reuse);

 private:
  std::optional<Block> MovableBlock(const Activation& activation, const Claim& claim);
  void DropTwin(Activation& activation, const Claim& claim, Reuse reuse);
  cudaStream_t CopyStream(bool to_host);

  Heap& heap_;
  Device& device_;
  // The link carries both directions at once.
  cudaStream_t to_host_ = nullptr;
  cudaStream_t to_device_ = nullptr;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_MOVER_H_
