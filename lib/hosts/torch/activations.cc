#include "activations.h"

#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/functions/tensor.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <map>
#include <string_view>

// The node of a custom function in C++ begins like this whatever the function, and only such a node
// may look into its context.
template <>
struct torch::autograd::CppNode<void> : Node {
  const std::vector<SavedVariable>& saved() const { return context.saved_variables_; }

  AutogradContext context;
};

namespace unfrag::torch_adapter {
namespace {

using torch::autograd::SavedVariable;

// For classes that cannot be named here, by how the compiler spells them.
bool ClassStartsWith(const Node& node, std::string_view mangled) {
  return std::string_view(typeid(node).name()).starts_with(mangled);
}

std::vector<const SavedVariable*> SavedVariablesIn(const interpreter::Pause& pause, Node& node) {
  // An in-place operation on a view hides its own node in this one.
  if (const auto* wrapper = dynamic_cast<const torch::autograd::CopySlices*>(&node)) {
    return wrapper->fn ? SavedVariablesIn(pause, *wrapper->fn)
                       : std::vector<const SavedVariable*>();
  }
  if (!ClassStartsWith(node, "N5torch8autograd7CppNodeI")) {
    return interpreter::SavedVariablesOf(pause, node);
  }
  std::vector<const SavedVariable*> saved;
  for (const SavedVariable& one : static_cast<torch::autograd::CppNode<void>&>(node).saved()) {
    saved.push_back(&one);
  }
  return saved;
}

// PyTorch's own nodes hold this while they run, and while they release their saved tensors. Python
// nodes do not, and even let go of the GIL when they have released only some.
std::unique_lock<std::mutex> TryToLock(Node& node) {
  struct Access : Node {
    static std::mutex& MutexOf(Node& node) { return node.*&Access::mutex_; }
  };
  return {Access::MutexOf(node), std::try_to_lock};
}

// The plain tensors that a locked node has saved. Those under the user's hooks are the user's.
std::vector<at::Tensor> SavedTensorsOf(const interpreter::Pause& pause, Node& node) {
  std::vector<at::Tensor> tensors;
  for (const SavedVariable* saved : SavedVariablesIn(pause, node)) {
    at::Tensor tensor = saved->get_raw_data().value_or(at::Tensor());
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    if (typeid(impl) == typeid(c10::TensorImpl) && !impl.is_python_dispatch() &&
        impl.has_storage()) {
      tensors.push_back(std::move(tensor));
    }
  }
  return tensors;
}

c10::StorageImpl* StorageOf(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}

// Whether exactly `known` C++ references hold a tensor or a storage, and no Python variable does.
// Its Python object, once made, lives as long as it does and counts as one more.
template <typename Impl>
bool HeldOnlyBy(Impl* impl, size_t known) {
  const c10::impl::PyObjectSlot& slot = *impl->pyobj_slot();
  const size_t count = c10::raw::intrusive_ptr::use_count(impl);
  if (slot.load_pyobj() == nullptr) return count == known;
  return count == known + 1 && slot.has_unique_reference();
}

void AddInputs(const Node& node, std::vector<NodePtr>& nodes) {
  for (const auto& edge : node.next_edges()) nodes.push_back(edge.function);
}

// Where to start walking. Another thread may still be filling in its newest node.
std::vector<NodePtr> FindRoots(const interpreter::Pause& pause, interpreter::Reach reach) {
  std::vector<NodePtr> roots;
  interpreter::ForEachTensor(pause, reach, [&](const c10::TensorImpl& tensor) {
    const auto* meta = static_cast<const torch::autograd::AutogradMeta*>(tensor.autograd_meta());
    Node* node = meta == nullptr ? nullptr : meta->grad_fn_.get();
    if (node == nullptr) return;
    if (node->thread_id() == at::RecordFunction::currentThreadId()) {
      roots.push_back(node->getptr());
    } else {
      AddInputs(*node, roots);
    }
  });
  return roots;
}

}  // namespace

bool IsPythonNode(const Node& node) { return ClassStartsWith(node, "N5torch8autograd6PyNodeE"); }

Claim::Claim(const Activation& activation, const Node* running)
    : storage_(activation.storage.lock()) {
  cold_ = storage_ && LockSavers(activation, running) && OnlySaversHoldIt();
}

bool Claim::LockSavers(const Activation& activation, const Node* running) {
  for (const WeakNode& saver : activation.savers) {
    const NodePtr node = saver.lock();
    if (!node) continue;
    savers_.push_back(node);
    if (node.get() == running || !locks_.emplace_back(TryToLock(*node))) return false;
  }
  return true;
}

// Any reference that this does not account for, of whatever kind, makes the counts differ.
bool Claim::OnlySaversHoldIt() const {
  std::map<c10::TensorImpl*, size_t> views, others;  // With the references to each.
  for (const NodePtr& node : savers_) {
    for (const at::Tensor& tensor : SavedTensorsOf(pause_, *node)) {
      if (StorageOf(tensor) != storage_.get()) continue;
      const bool first = ++(tensor.is_view() ? views : others)[tensor.unsafeGetTensorImpl()] == 1;
      if (first && tensor.is_view()) ++others[tensor._base().unsafeGetTensorImpl()];
    }
  }
  // A running thread can get from a view to its base and from either to the storage, so counting in
  // that order cannot miss it.
  const auto accounted_for = [&](const auto& entry) {
    return entry.first->unsafe_storage().unsafeGetStorageImpl() == storage_.get() &&
           HeldOnlyBy(entry.first, entry.second);
  };
  return !others.empty() && std::all_of(views.begin(), views.end(), accounted_for) &&
         std::all_of(others.begin(), others.end(), accounted_for) &&
         HeldOnlyBy(storage_.get(), views.size() + others.size() + /*this claim*/ 1);
}

void Activations::Survey(interpreter::Reach reach) {
  const interpreter::Pause pause;
  std::vector<NodePtr> waiting;  // For the running node, so none of them has started.
  if (const NodePtr running = torch::autograd::get_current_node()) AddInputs(*running, waiting);
  Walk(pause, std::move(waiting), /*starts_noticed=*/true);
  if (!Walk(pause, FindRoots(pause, reach), NoticesAllStarts(pause))) {
    for (auto& [node, known] : nodes_) known.surveyed = false;
  }
  std::stable_sort(oldest_first_.begin(), oldest_first_.end(),
                   [](const auto& a, const auto& b) { return a->position < b->position; });
}

// False if it had to leave out a node.
bool Activations::Walk(const interpreter::Pause& pause, std::vector<NodePtr> unvisited,
                       bool starts_noticed) {
  bool complete = true;
  while (!unvisited.empty()) {
    const NodePtr node = std::move(unvisited.back());
    unvisited.pop_back();
    if (!node) continue;
    KnownNode& known = FindOrAdd(*node);
    if (std::exchange(known.surveyed, true)) continue;
    if (!starts_noticed && IsPythonNode(*node)) {
      complete = false;
    } else if (!known.spent) {
      Adopt(pause, *node, known);
    }
    AddInputs(*node, unvisited);
  }
  return complete;
}

bool Activations::Surveyed(const Node& node) const {
  const KnownNode* known = Find(node);
  return known != nullptr && known->surveyed;
}

void Activations::NoticeStart(Node& node) {
  // A job may run short only in nested passes, as under reentrant checkpointing.
  if (!notices_all_starts_ && lone_pass_ != torch::autograd::get_current_graph_task_id())
    NoticesAllStarts(interpreter::Pause());
  if (torch::autograd::get_current_graph_task_keep_graph()) return;
  KnownNode& known = FindOrAdd(node);
  known.spent = true;
  for (const auto& activation : std::exchange(known.saved, {})) {
    std::erase_if(activation->savers,
                  [&](const WeakNode& saver) { return saver.lock().get() == &node; });
  }
}

// Starts are noticed from when the device first fills. A backward pass that was under way by then
// may be in a node that started earlier, so this is false until all such passes must have ended.
bool Activations::NoticesAllStarts(const interpreter::Pause& pause) {
  if (notices_all_starts_) return true;
  const int passes = interpreter::CountBackwardPasses(pause);
  const int own = torch::autograd::get_current_graph_task_id();
  if (own < 0) return notices_all_starts_ = passes == 0;
  return notices_all_starts_ = passes == 1 && std::exchange(lone_pass_, own).value_or(own) != own;
}

// A node that is left out as a saver keeps what it has saved from being cold.
void Activations::Adopt(const interpreter::Pause& pause, Node& node, KnownNode& known) {
  if (&node == torch::autograd::get_current_node().get()) return;
  const std::unique_lock lock = TryToLock(node);
  if (!lock) return;
  for (const at::Tensor& tensor : SavedTensorsOf(pause, node)) {
    c10::StorageImpl* storage = StorageOf(tensor);
    if (storage->device() != c10::Device(c10::kCUDA, device_) ||
        SizeClass(storage->nbytes()) == kSmall) {
      continue;
    }
    // Copies cannot be ordered with another library's stream, which may be destroyed at any time.
    const std::optional<c10::Stream> stream = node.stream();
    if (stream && (stream->device_index() != device_ || !IsPyTorchsOwn(CUDAStream(*stream)))) {
      return;
    }
    std::shared_ptr<Activation>& activation = by_storage_[storage];
    if (activation == nullptr) {
      activation = oldest_first_.emplace_back(std::make_shared<Activation>(
          Activation{tensor.storage().getWeakStorageImpl(), storage->nbytes()}));
    }
    if (std::count(known.saved.begin(), known.saved.end(), activation) != 0) continue;
    known.saved.push_back(activation);
    std::erase_if(activation->savers, [](const WeakNode& saver) { return saver.expired(); });
    activation->savers.push_back(known.node);
    activation->position = std::max(activation->position, Position::Of(node));
  }
}

void Activations::ForgetTheDead() {
  const auto dead = [](const std::shared_ptr<Activation>& one) { return !one->alive(); };
  std::erase_if(oldest_first_, dead);
  std::erase_if(by_storage_, [&](const auto& entry) { return dead(entry.second); });
}

Activations::KnownNode& Activations::FindOrAdd(Node& node) {
  if (nodes_.size() > 2 * nodes_after_sweep_) {
    std::erase_if(nodes_, [](const auto& entry) { return entry.second.node.expired(); });
    nodes_after_sweep_ = nodes_.size();
  }
  if (Find(node) == nullptr) nodes_.insert_or_assign(&node, KnownNode{WeakNode(node.getptr())});
  return nodes_.at(&node);
}

// A new node may have the address of a dead one.
const Activations::KnownNode* Activations::Find(const Node& node) const {
  const auto found = nodes_.find(&node);
  return found == nodes_.end() || found->second.node.expired() ? nullptr : &found->second;
}

Activations::List Activations::OlderThan(Position position) const {
  return {oldest_first_.begin(),
          std::partition_point(oldest_first_.begin(), oldest_first_.end(),
                               [&](const auto& one) { return one->position < position; })};
}

Activations::List Activations::SavedBy(const Node& node) const {
  const KnownNode* known = Find(node);
  return known == nullptr ? List() : List(known->saved);
}

}  // namespace unfrag::torch_adapter
