#ifndef UNFRAG_TORCH_ADAPTER_ACTIVATIONS_H_
#define UNFRAG_TORCH_ADAPTER_ACTIVATIONS_H_

#include <compare>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "common.h"
#include "interpreter.h"
#include "streams.h"

namespace unfrag::torch_adapter {

using torch::autograd::Node;
// PyTorch has changed the kind of pointer that owns a node.
using NodePtr = decltype(torch::autograd::Edge::function);
using WeakNode = std::conditional_t<std::is_same_v<NodePtr, std::shared_ptr<Node>>,
                                    std::weak_ptr<Node>, c10::weak_intrusive_ptr<Node>>;

// Whether its function is written in Python, as that of a compiled region is.
bool IsPythonNode(const Node& node);

// When a node was made. The backward pass runs a thread's nodes from the last to the first.
struct Position {
  static Position Of(const Node& node) { return {node.thread_id(), node.sequence_nr()}; }
  auto operator<=>(const Position&) const = default;

  uint64_t thread = 0;
  uint64_t sequence = 0;
};

// A large storage that autograd has saved. This record keeps nothing alive.
struct Activation {
  bool alive() const { return !storage.expired(); }

  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  size_t bytes = 0;
  Position position;  // Of its last saver, which is the first to need it.
  std::vector<WeakNode> savers;

  bool spilled = false;
  // While it has a twin (see mover.h), this marks the end of the copy.
  CudaEvent copied;
};

// Finds out whether an activation is cold: whether only its savers hold it. If so, nobody can get
// at it for as long as the claim lives.
class Claim {
 public:
  // What the `running` node has saved is not cold.
  Claim(const Activation& activation, const Node* running);

  explicit operator bool() const { return cold_; }
  bool alive() const { return static_cast<bool>(storage_); }
  c10::StorageImpl& storage() const { return *storage_; }

 private:
  bool LockSavers(const Activation& activation, const Node* running);
  bool OnlySaversHoldIt() const;

  const interpreter::Pause pause_;
  const c10::intrusive_ptr<c10::StorageImpl> storage_;
  std::vector<NodePtr> savers_;
  std::vector<std::unique_lock<std::mutex>> locks_;
  bool cold_ = false;
};

// One device's activations, as found by walking autograd's graphs. It changes nothing in them, so
// version checks and the user's hooks work as ever. Not thread-safe.
class Activations {
 public:
  using List = std::span<const std::shared_ptr<Activation>>;

  explicit Activations(DeviceIndex device) : device_(device) {}

  // Adds what new nodes have saved.
  void Survey(interpreter::Reach reach);
  bool Surveyed(const Node& node) const;
  void ForgetTheDead();
  // Call it as a node starts to run, and without fail if it is a Python node.
  void NoticeStart(Node& node);

  // These lists are valid until the next change, and may include the dead.
  List OldestFirst() const { return oldest_first_; }
  List OlderThan(Position position) const;
  List SavedBy(const Node& node) const;

 private:
  struct KnownNode {
    WeakNode node;
    std::vector<std::shared_ptr<Activation>> saved;
    bool surveyed = false;
    bool spent = false;  // It may release its tensors at any moment, so they must not be read.
  };

  const KnownNode* Find(const Node& node) const;
  KnownNode& FindOrAdd(Node& node);
  bool NoticesAllStarts(const interpreter::Pause& pause);
  bool Walk(const interpreter::Pause& pause, std::vector<NodePtr> unvisited, bool starts_noticed);
  void Adopt(const interpreter::Pause& pause, Node& node, KnownNode& known);

  const DeviceIndex device_;
  std::unordered_map<const Node*, KnownNode> nodes_;
  size_t nodes_after_sweep_ = 0;
  bool notices_all_starts_ = false;
  std::optional<int> lone_pass_;  // The last backward pass that was seen to be the only one.
  std::unordered_map<const c10::StorageImpl*, std::shared_ptr<Activation>> by_storage_;
  std::vector<std::shared_ptr<Activation>> oldest_first_;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_ACTIVATIONS_H_
