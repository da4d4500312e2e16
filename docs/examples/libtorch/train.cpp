// Trains a small network on batches of changing size, with unfrag as libtorch's allocator.

#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <unfrag/c_api.h>
#include <unfrag/libtorch.h>

#include <iostream>

int main() {
  if (!unfrag::InstallInLibtorch("budget=1GiB")) std::cout << "unfrag is off\n";

  torch::nn::Linear hidden(256, 1024);
  torch::nn::Linear output(1024, 1);
  hidden->to(torch::kCUDA);
  output->to(torch::kCUDA);
  torch::optim::SGD optimizer({hidden->weight, hidden->bias, output->weight, output->bias}, 0.01);

  for (int step = 1; step <= 20; ++step) {
    const torch::Tensor batch = torch::randn({1000 * (1 + step % 7), 256}, torch::kCUDA);
    const torch::Tensor error = output(hidden(batch).relu()) - batch.mean(1, /*keepdim=*/true);
    optimizer.zero_grad();
    error.square().mean().backward();
    optimizer.step();
  }

  char* summary = nullptr;
  if (unfrag_summary(unfrag_shared_find(0), &summary) == UNFRAG_OK) std::cout << summary;
  unfrag_free_text(summary);
}
