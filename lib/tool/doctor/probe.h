#ifndef UNFRAG_LIB_TOOL_DOCTOR_PROBE_H_
#define UNFRAG_LIB_TOOL_DOCTOR_PROBE_H_

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lib/tool/doctor/rig.h"

namespace unfrag::tool {

struct Finding {
  enum class Answer { kYes, kNo, kUntested };

  static Finding Whether(bool yes, std::string detail = "") {
    return {yes ? Answer::kYes : Answer::kNo, std::move(detail)};
  }
  static Finding Refused(const Rig& rig, CUresult result) {
    return result == CUDA_SUCCESS ? Whether(false) : Whether(true, rig.ErrorName(result));
  }
  static Finding Untested(std::string why) { return {Answer::kUntested, std::move(why)}; }
  static Finding Untested(const absl::Status& why) { return Untested(std::string(why.message())); }

  Answer answer = Answer::kYes;
  std::string detail;
};

// A harmless experiment on one claim of docs/driver-contract.md. If one of its required calls
// fails, the answer is no, whatever it returns.
struct Probe {
  enum class Role {
    kNeeded,   // The allocator is wrong without it.
    kAssumed,  // The simulator's reading. The allocator works either way.
    kFeature,  // Differs between machines. The allocator does without, or falls back.
  };

  int rule;
  Role role;
  const char* claim;
  Finding (*run)(Rig&);
  // The simulator refuses what nothing documents, though an H100 accepts it. Either answer is
  // right.
  bool simulator_is_stricter = false;
};

std::span<const Probe> MemoryProbes();
std::span<const Probe> StreamProbes();
std::span<const Probe> BlockingProbes();
std::span<const Probe> HostChunkProbes();

Finding RunProbe(const Probe& probe, const Gpu& gpu);

// For probes that may crash (rule 70): the one that does is answered no. The rest are untested
// then, and also if the first is not answered yes. This process must not have started the driver
// (rule 45).
using GpuOpener = std::function<absl::StatusOr<std::unique_ptr<Gpu>>()>;
std::vector<Finding> RunProbesInChild(std::span<const Probe> probes, const GpuOpener& open);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_DOCTOR_PROBE_H_
