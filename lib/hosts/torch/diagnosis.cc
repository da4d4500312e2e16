#include "diagnosis.h"

#include <array>
#include <atomic>
#include <string_view>
#include <utility>

namespace unfrag::torch_adapter {
namespace {

// In _call_sites.py, since only Python can read a stack's frames. Returns the bytes that it wrote.
using CallSiteLister = size_t (*)(int64_t device, char* text, size_t most_bytes);
std::atomic<CallSiteLister> call_site_lister = nullptr;

// Words of the core's advice, and how to follow it.
constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kHowTo = {{
    {"a pool of their own",
     "make them inside torch.cuda.use_mem_pool(pool), where pool = torch.cuda.MemPool(). Move "
     "losses and metrics that you keep to the host, with .item() or .cpu()."},
    {"raise the budget",
     "the budget comes from torch.cuda.set_per_process_memory_fraction, or from budget= in the "
     "variable UNFRAG."},
    {"lower the headroom", "lower headroom= in the variable UNFRAG."},
    {"turn remapping on", "take remap=off out of the variable UNFRAG."},
    {"trim before the capture", "call torch.cuda.empty_cache() before torch.cuda.graph."},
    {"join each side stream",
     "call wait_stream(side) on the tensor's own stream after each use that record_stream "
     "declares."},
    {"destroy graphs",
     "del each torch.cuda.CUDAGraph and torch.cuda.MemPool that is done with, or give "
     "torch.cuda.graph the same pool= each time."},
    {"overflow=on", "that first moves the activations which only autograd holds, at little cost."},
}};

std::string ListCallSites(DeviceIndex device) {
  const CallSiteLister lister = call_site_lister;
  if (lister == nullptr) return "";
  std::string text(4096, '\0');
  text.resize(lister(device, text.data(), text.size()));
  return text;
}

}  // namespace

std::string RewordForPyTorch(std::string diagnosis, DeviceIndex device, bool has_stacks) {
  constexpr std::string_view kSaidAlready = "out of memory: ";
  if (diagnosis.starts_with(kSaidAlready)) diagnosis.erase(0, kSaidAlready.size());

  if (const size_t advice = diagnosis.rfind("Most likely to help: "); advice != std::string::npos) {
    for (const auto& [words, how] : kHowTo) {
      if (diagnosis.find(words, advice) == std::string::npos) continue;
      diagnosis.append("\nIn PyTorch: ").append(how);
    }
    const size_t blocks = diagnosis.find("Largest live blocks");
    if (const std::string sites = has_stacks ? ListCallSites(device) : "";
        blocks < advice && !sites.empty()) {
      diagnosis.replace(blocks, advice - blocks, sites);
    } else if (blocks < advice && !has_stacks && call_site_lister != nullptr) {
      diagnosis.insert(advice,
                       "For call sites, call torch.cuda.memory._record_memory_history() first.\n");
    }
  }
  // Accelerate and others match the first sentence.
  return "CUDA out of memory. unfrag: " + diagnosis;
}

extern "C" [[gnu::visibility("default")]] const char* unfrag_torch_set_call_site_lister(
    int64_t address) {
  call_site_lister = reinterpret_cast<CallSiteLister>(address);
  return nullptr;
}

}  // namespace unfrag::torch_adapter
