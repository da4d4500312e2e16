// `unfrag stress`: which workloads to run, for how long, and how to run one again.

#include "lib/tool/stress/stress.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <iostream>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "lib/core/base/status.h"
#include "lib/tool/cli/commands.h"
#include "lib/tool/cli/output.h"
#include "lib/tool/cli/progress_bar.h"
#include "lib/tool/trace/text.h"
#include "lib/tool/workloads/workloads.h"

namespace unfrag::tool {
namespace {

// A workload as the command line gives it: a built-in one's name, or a file. Empty for the one that
// flags alone describe.
using Source = std::string;

absl::Status Concerning(absl::string_view subject, const absl::Status& status) {
  if (status.ok()) return status;
  return absl::InvalidArgumentError(absl::StrCat(subject, ": ", status.message()));
}

// Each workload that can be asked for by name, in the order in which they run.
absl::StatusOr<std::vector<std::pair<std::string, Source>>> ListWorkloads(const Flags& flags) {
  std::vector<std::pair<std::string, Source>> workloads;
  for (const std::string& name : WorkloadNames()) workloads.emplace_back(name, name);
  if (flags.folder.empty()) return workloads;
  std::map<std::string, Source> files;
  std::error_code error;
  for (const auto& file : std::filesystem::directory_iterator(flags.folder, error)) {
    if (file.path().extension() == ".txt")
      files[file.path().stem().string()] = file.path().string();
  }
  if (error) return absl::InvalidArgumentError(flags.folder + ": " + error.message());
  workloads.insert(workloads.end(), files.begin(), files.end());
  return workloads;
}

absl::StatusOr<std::vector<Source>> ChooseWorkloads(const Flags& flags) {
  UNFRAG_ASSIGN(const auto known, ListWorkloads(flags));
  std::vector<std::string> names;
  names.reserve(known.size());
  for (const auto& [name, source] : known) names.push_back(name);

  std::vector<Source> chosen = flags.workloads;
  if (flags.workload) chosen.push_back(*flags.workload);
  if (chosen.empty()) {
    const auto adds_tensors = [](const auto& setting) { return setting.first == "tensor"; };
    if (std::ranges::any_of(flags.settings, adds_tensors)) return std::vector<Source>{""};
    chosen = names;
  }
  for (Source& source : chosen) {
    const auto named = std::ranges::find_if(known, [&](const auto& workload) {
      return absl::EqualsIgnoreCase(workload.first, source);
    });
    std::error_code error;
    if (named != known.end()) {
      source = named->second;
    } else if (!std::filesystem::exists(source, error)) {
      return absl::InvalidArgumentError(absl::StrCat("there is no workload or file ",
                                                     Quoted(source), ": choose from ",
                                                     absl::StrJoin(names, ", ")));
    }
  }
  return chosen;
}

absl::StatusOr<Description> Describe(const Source& source, const Flags& flags) {
  const bool built_in = std::ranges::count(WorkloadNames(), source) != 0;
  Description description = {.name = source.empty() ? "described" : source, .built_in = built_in};
  if (!built_in && !source.empty()) {
    UNFRAG_ASSIGN(description, ReadDescription(source));
  }
  for (const auto& [setting, value] : flags.settings) {
    UNFRAG_TRY(Concerning("--" + setting, description.Set(setting, value)));
  }
  UNFRAG_TRY(Concerning("workload " + description.name, description.Check()));
  return description;
}

void AppendShellWord(std::string* command, const std::string& word) {
  const bool plain = !word.empty() && std::ranges::all_of(word, [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("%+,-./:=_", c);
  });
  *command += plain ? word : absl::StrCat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

// A failure without remapping is repeated with the rest of its seed, which leads up to it.
std::string CommandThatRepeats(const Source& source, const StressFailure& failure, const Gpu& gpu,
                               const Flags& flags) {
  std::vector<std::string> words = {program_invocation_name, "stress"};
  if (!source.empty()) words.push_back(source);
  const auto add = [&](const std::string& flag, const std::string& value) {
    words.insert(words.end(), {"--" + flag, value});
  };
  for (const auto& [setting, value] : flags.settings) add(setting, value);
  add("seed", absl::StrCat(failure.seed));
  add("device", gpu.id());
  if (flags.capacity) add("capacity", *flags.capacity);
  if (flags.lag != Flags().lag) add("lag", flags.lag);
  if (flags.slack) add("slack", *flags.slack);
  if (!flags.options.empty()) add("options", flags.options);
  return absl::StrJoin(words, " ", AppendShellWord);
}

// Gives every test the first seed, and then further seeds until the time is up or one has failed.
absl::Status RunSeeds(Gpu& gpu, std::vector<StressTest>& tests, uint64_t seed, uint64_t seconds) {
  const auto start = std::chrono::steady_clock::now();
  ProgressBar progress(ProgressBar::InLogs::kLines);
  const auto follow = [&](RunOptions& options, const std::string& label, size_t rows) {
    progress.Follow(options, label, rows);
  };
  bool failed = false;
  for (size_t run = 0;; ++run) {
    const std::chrono::duration<double> passed = std::chrono::steady_clock::now() - start;
    if (run >= tests.size() && (failed || passed.count() >= static_cast<double>(seconds))) {
      return absl::OkStatus();
    }
    StressTest& test = tests[run % tests.size()];
    UNFRAG_TRY(Concerning("workload " + test.description().name,
                          test.RunSeed(gpu, seed + run / tests.size(), follow)));
    failed |= test.failure().has_value();
  }
}

}  // namespace

absl::StatusOr<bool> StressCommand(const Flags& flags) {
  UNFRAG_ASSIGN(const RunOptions options, ToRunOptions(flags));
  UNFRAG_ASSIGN(const uint64_t seed, ParseCountFlag("--seed", flags.seed));
  UNFRAG_ASSIGN(const uint64_t seconds, ParseCountFlag("--seconds", flags.seconds));
  UNFRAG_ASSIGN(const std::vector<Source> sources, ChooseWorkloads(flags));
  std::vector<StressTest> tests;
  for (const Source& source : sources) {
    UNFRAG_ASSIGN(Description description, Describe(source, flags));
    tests.emplace_back(std::move(description), options);
  }
  UNFRAG_ASSIGN(const std::unique_ptr<Gpu> gpu, Gpu::Open(flags.device));
  UNFRAG_TRY(RunSeeds(*gpu, tests, seed, seconds));

  std::vector<StressEnding> endings;
  for (size_t i = 0; i < tests.size(); ++i) {
    const std::optional<StressFailure>& failure = tests[i].failure();
    endings.push_back(
        {tests[i], failure ? CommandThatRepeats(sources[i], *failure, *gpu, flags) : ""});
  }
  std::cout << (flags.json ? StressJson(*gpu, endings, seed) : StressText(*gpu, endings, seed));
  return std::ranges::none_of(tests,
                              [](const StressTest& test) { return test.failure().has_value(); });
}

}  // namespace unfrag::tool
