#ifndef UNFRAG_LIB_TOOL_DOCTOR_PROBE_H_
#define UNFRAG_LIB_TOOL_DOCTOR_PROBE_H_

#include <span>
#include <string>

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
};

std::span<const Probe> MemoryProbes();
std::span<const Probe> StreamProbes();

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_DOCTOR_PROBE_H_
