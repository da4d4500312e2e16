// An operator whose backward pass is written in C++. Its gradient is the tensor that it has saved.

#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Save : torch::autograd::Function<Save> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& kept) {
    context->save_for_backward({kept});
    return x.clone();
  }
  static variable_list backward(AutogradContext* context, const variable_list& /*gradients*/) {
    return {context->get_saved_variables()[0], {}};
  }
};

}  // namespace

TORCH_LIBRARY(unfrag_test, library) {
  library.def("save",
              [](const at::Tensor& x, const at::Tensor& kept) { return Save::apply(x, kept); });
}
