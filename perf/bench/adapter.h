// unfrag behind its PyTorch adapter, beside PyTorch's own allocator.

#ifndef UNFRAG_PERF_BENCH_ADAPTER_H_
#define UNFRAG_PERF_BENCH_ADAPTER_H_

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "perf/bench/turns.h"

namespace unfrag::tool {

// The adapter plays its turns in a process of its own. Installing it hooks into PyTorch's allocator
// and slows that down, which would flatter unfrag in every comparison.
class AdapterProcess {
 public:
  // Forks, so it must come before this process starts CUDA.
  AdapterProcess(const std::string& device, const std::string& adapter_path);
  ~AdapterProcess();
  AdapterProcess(const AdapterProcess&) = delete;
  AdapterProcess& operator=(const AdapterProcess&) = delete;

  // `script` numbers one of the scripts that adapter.cc lists.
  Turn Play(uint8_t script) const;

 private:
  int socket_ = -1;
  pid_t child_ = -1;
};

void AddAdapterBenchmarks(const Bench& bench, const AdapterProcess& adapter);

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_BENCH_ADAPTER_H_
