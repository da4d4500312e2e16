#include "tests/model/shrink.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "absl/cleanup/cleanup.h"

namespace unfrag::model {
namespace {

constexpr unsigned kSecondsUntilHung = 120;

struct ChildReport {
  Tally tally;
  char failure[4096] = {};
};

std::string FirstLine(const std::string& text) { return text.substr(0, text.find('\n')); }

class Shrinker {
 public:
  Shrinker(Program program, const std::string& failure)
      : best_(std::move(program)), kind_(FirstLine(failure)) {}

  Program Shrink() {
    for (std::string before; before != ToText(best_);) {
      before = ToText(best_);
      LeaveOut(&Program::operations);
      LeaveOut(&Program::options);
      LeaveOut(&Program::machine);
      for (const auto& entry : Program::kSwitches)
        Try([&](Program& program) { program.*entry.second = false; });
      for (size_t i = 0; i < best_.operations.size(); ++i) {
        for (const auto field : {&Operation::value, &Operation::pool}) {
          if (best_.operations[i].*field == 0) continue;
          Try([&](Program& program) { program.operations[i].*field = 0; });
        }
      }
    }
    return best_;
  }

 private:
  bool Try(absl::FunctionRef<void(Program&)> change) {
    Program changed = best_;
    change(changed);
    Tally ignored;
    if (FirstLine(RunInChild(changed, ignored)) != kind_) return false;
    best_ = std::move(changed);
    return true;
  }

  // Tries ever shorter runs of the list, from its end.
  template <typename List>
  void LeaveOut(List Program::*list) {
    for (ptrdiff_t run = std::ssize(best_.*list); run > 0; run /= 2) {
      for (ptrdiff_t end = std::ssize(best_.*list); end > 0; end -= run) {
        Try([&](Program& program) {
          const auto first = (program.*list).begin();
          (program.*list).erase(first + std::max<ptrdiff_t>(0, end - run), first + end);
        });
      }
    }
  }

  Program best_;
  std::string kind_;
};

}  // namespace

std::string RunInChild(const Program& program, Tally& tally) {
  void* shared =
      mmap(nullptr, sizeof(ChildReport), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return "cannot map memory for the child's report";
  const absl::Cleanup unmap = [&] { munmap(shared, sizeof(ChildReport)); };
  ChildReport& report = *new (shared) ChildReport{tally};
  const pid_t child = fork();
  if (child == 0) {
    alarm(kSecondsUntilHung);
    const std::string failure = RunProgram(program, report.tally);
    std::snprintf(report.failure, sizeof(report.failure), "%s", failure.c_str());
    _exit(0);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) return "cannot run a child process";
  tally = report.tally;
  if (WIFSIGNALED(status)) {
    return WTERMSIG(status) == SIGALRM ? "a hang"
                                       : absl::StrCat("a crash: ", strsignal(WTERMSIG(status)));
  }
  return status == 0 ? report.failure : "a sanitizer's report";
}

Program Shrink(Program program, const std::string& failure) {
  return Shrinker(std::move(program), failure).Shrink();
}

}  // namespace unfrag::model
