#ifndef UNFRAG_TORCH_ADAPTER_INTERPRETER_H_
#define UNFRAG_TORCH_ADAPTER_INTERPRETER_H_

#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/util/FunctionRef.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <cstdint>
#include <mutex>
#include <vector>

// What PyTorch tells only Python about autograd's graphs: where they are, whether any is running,
// and which tensors a node has saved. Only functions written in C are called, so no signal handler,
// tracer or other Python thread runs meanwhile.
namespace unfrag::torch_adapter::interpreter {

// False in a program with no Python, and once Python has shut down. Everything below needs it.
bool Available();

// Waits with the GIL released, so that the mutex's holder may take the GIL.
std::unique_lock<std::mutex> Lock(std::mutex& mutex);

// While one lives, no Python code runs on any thread. They nest.
class Pause {
 public:
  Pause();
  ~Pause();
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;

 private:
  const int gil_;
  const bool collector_was_on_;
  const at::impl::TorchFunctionDisabledState overrides_;
};

// How many of the garbage collector's generations to look through.
enum class Reach { kNone, kNewest, kYoung, kAll };

void ForEachTensor(const Pause&, Reach reach, c10::function_ref<void(c10::TensorImpl&)> visit);
// Grows whenever that call finds that young objects have moved to the oldest generation.
uint64_t CountPromotions();

// The backward passes that Python threads have started, and that have not ended.
int CountBackwardPasses(const Pause&);

// The result is valid until the Pause ends.
std::vector<const torch::autograd::SavedVariable*> SavedVariablesOf(const Pause&,
                                                                    torch::autograd::Node& node);

}  // namespace unfrag::torch_adapter::interpreter

#endif  // UNFRAG_TORCH_ADAPTER_INTERPRETER_H_
