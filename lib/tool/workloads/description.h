// A workload as its user describes it. perf/README.md explains each setting.

#ifndef UNFRAG_LIB_TOOL_WORKLOADS_DESCRIPTION_H_
#define UNFRAG_LIB_TOOL_WORKLOADS_DESCRIPTION_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace unfrag::tool {

// A number that is drawn at random, as in "64..4096:long-tail".
struct Draw {
  enum class Distribution { kUniform, kLog, kLongTail, kPowersOfTwo };

  uint64_t least = 1;
  uint64_t most = 1;
  Distribution distribution = Distribution::kUniform;
};

// Draws and the names of dimensions, multiplied: "batch*tokens*4096".
using Product = std::vector<std::variant<Draw, std::string>>;

// Tensors that are made in the same way in every step.
struct TensorGroup {
  enum class Life {
    kBrief,  // Until the next allocation has been made, as a workspace.
    kStep,   // Until the step ends, as an activation.
    kRun,    // Made once and never freed, as a weight.
    kSteps,  // Until a random moment of a step, `steps` later.
  };

  Product bytes;
  Product count = {Draw{64, 64}};
  Life life = Life::kStep;
  Draw steps;
};

struct Description {
  static constexpr uint64_t kMostTensorBytes = uint64_t{1} << 40;

  // Applies one of Settings(). The error names neither the setting nor where it came from.
  absl::Status Set(absl::string_view setting, const std::string& value);
  // Whether the settings make sense together.
  absl::Status Check() const;

  std::string name;
  bool built_in = false;  // The name alone gives the tensors.

  std::map<std::string, Draw> dimensions;  // Each is drawn once in a step.
  std::vector<TensorGroup> tensors;
  uint64_t streams = 1;
  double shared = 0;  // The share of tensors that a second stream reads.

  uint64_t threads = 1;
  uint64_t steps = 30;
  uint64_t trim_every = 0;     // Steps.
  std::optional<double> fill;  // The peak live bytes, as a share of the capacity.
};

// Both a flag of `unfrag stress` and a line of a file.
struct Setting {
  const char* name;
  const char* example;
  const char* help;
  absl::Status (*apply)(const std::string& value, Description& description);
};
std::span<const Setting> Settings();

// Reads a setting from each line. The workload is named after the file.
absl::StatusOr<Description> ReadDescription(const std::string& path);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_WORKLOADS_DESCRIPTION_H_
