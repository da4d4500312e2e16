#include "lib/tool/doctor/probe.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace unfrag::tool {
namespace {

constexpr unsigned kChildSeconds = 20;

// A finding as the child sends it. A pipe carries this much in one piece.
struct Message {
  Finding::Answer answer;
  char detail[252];
};

[[noreturn]] void ProbeAndExit(std::span<const Probe> probes, const GpuOpener& open, int pipe) {
  const rlimit no_core_file = {};
  setrlimit(RLIMIT_CORE, &no_core_file);
  alarm(kChildSeconds);
  const absl::StatusOr<std::unique_ptr<Gpu>> gpu = open();
  for (const Probe& probe : probes) {
    const Finding finding = gpu.ok() ? RunProbe(probe, **gpu) : Finding::Untested(gpu.status());
    Message message = {finding.answer};
    std::snprintf(message.detail, sizeof(message.detail), "%s", finding.detail.c_str());
    if (write(pipe, &message, sizeof(message)) != sizeof(message)) break;
    if (&probe == probes.data() && finding.answer != Finding::Answer::kYes) break;
  }
  _exit(0);
}

}  // namespace

Finding RunProbe(const Probe& probe, const Gpu& gpu) {
  Rig rig(gpu);
  Finding finding = probe.run(rig);
  if (!rig.status().ok()) finding = Finding::Whether(false, std::string(rig.status().message()));
  // Some probes break a rule on purpose.
  if (gpu.simulator() != nullptr && probe.role == Probe::Role::kAssumed) {
    gpu.simulator()->clear_reports();
  }
  return finding;
}

std::vector<Finding> RunProbesInChild(std::span<const Probe> probes, const GpuOpener& open) {
  std::vector<Finding> findings;
  int ends[2] = {-1, -1};
  const pid_t child = pipe(ends) == 0 ? fork() : -1;
  if (child == 0) ProbeAndExit(probes, open, ends[1]);
  if (child < 0) {
    findings.push_back(Finding::Untested(absl::StrCat("no child process: ", strerror(errno))));
  }
  close(ends[1]);
  for (Message message; read(ends[0], &message, sizeof(message)) == sizeof(message);) {
    findings.push_back({message.answer, message.detail});
  }
  close(ends[0]);
  if (int status = 0; child > 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status)) {
    const int signal = WTERMSIG(status);
    findings.push_back(Finding::Whether(
        false, signal == SIGALRM ? "it hung" : absl::StrCat("it crashed: ", strsignal(signal))));
  }
  findings.resize(probes.size(), Finding::Untested(""));
  return findings;
}

}  // namespace unfrag::tool
