#ifndef UNFRAG_LIB_TOOL_GPU_SIMULATOR_H_
#define UNFRAG_LIB_TOOL_GPU_SIMULATOR_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "unfrag/sim.h"
#include "unfrag/telemetry.h"

// clang-format off
#define UNFRAG_SIMULATOR_CONTROLS(X)                                                              \
  X(reset) X(configure) X(counter) X(reset_counters) X(fail) X(clear_failures) X(pause) X(resume) \
  X(set_hook) X(report) X(clear_reports) X(launch) X(advance) X(advance_any) X(drain)             \
  X(hold) X(release_holds) X(physical_address) X(shutdown)
// clang-format on

namespace unfrag::tool {

// The controls of a loaded simulator: each function of unfrag/sim.h, without its prefix, and
// friendlier forms of a few.
struct Simulator {
  // Fails if `library`, from dlopen, is not the simulator.
  static absl::StatusOr<Simulator> Bind(void* library);

  absl::Status Configure(const std::string& settings) const;
  uint64_t Counter(const char* name) const { return counter(name); }
  DriverCounts Handles() const;
  std::vector<std::string> Reports() const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): declares a member.
#define UNFRAG_DECLARE(name) decltype(&unfrag_sim_##name) name = nullptr;
  UNFRAG_SIMULATOR_CONTROLS(UNFRAG_DECLARE)
#undef UNFRAG_DECLARE
};

// The path of libunfrag_sim.so: the copy already loaded, else the one that was built or shipped
// with this program, else the one on the library path.
absl::StatusOr<std::string> FindSimulator();

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_GPU_SIMULATOR_H_
