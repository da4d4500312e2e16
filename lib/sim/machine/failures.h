#ifndef UNFRAG_LIB_SIM_MACHINE_FAILURES_H_
#define UNFRAG_LIB_SIM_MACHINE_FAILURES_H_

#include <cuda.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace unfrag::sim {

// The failures that a test has asked for.
class Failures {
 public:
  struct Failure {
    CUresult code = CUDA_SUCCESS;
    bool partial = false;
  };
  struct Request {
    std::optional<size_t> function;  // Any, if empty.
    uint64_t calls_to_skip = 0;
    uint64_t calls_to_fail = 0;
    Failure failure;
  };

  void Arm(const Request& request) { requests_.push_back(request); }
  void Clear() { requests_.clear(); }

  // Counts a call against every request. Where several apply, the oldest decides.
  std::optional<Failure> Next(size_t function) {
    if (requests_.empty()) return std::nullopt;
    std::optional<Failure> failure;
    for (Request& request : requests_) {
      if (request.function.value_or(function) != function) continue;
      if (request.calls_to_skip > 0) {
        --request.calls_to_skip;
      } else {
        --request.calls_to_fail;
        if (!failure) failure = request.failure;
      }
    }
    std::erase_if(requests_, [](const Request& request) { return request.calls_to_fail == 0; });
    return failure;
  }

 private:
  std::vector<Request> requests_;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_MACHINE_FAILURES_H_
