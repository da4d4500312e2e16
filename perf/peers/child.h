// Runs a function in a fresh process: a peer keeps state that nothing else resets.

#ifndef UNFRAG_PERF_PEERS_CHILD_H_
#define UNFRAG_PERF_PEERS_CHILD_H_

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <exception>
#include <new>
#include <type_traits>

#include "absl/cleanup/cleanup.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace unfrag::tool {

// A string that can pass between processes. Long ones are cut.
class FixedText {
 public:
  FixedText() = default;
  explicit FixedText(absl::string_view text) { text.copy(letters_.data(), letters_.size() - 1); }
  const char* c_str() const { return letters_.data(); }

 private:
  std::array<char, 512> letters_ = {};
};

// `body` returns absl::StatusOr<Result>. The calling process must not have started CUDA (a child
// could not use it), and `body` must take no lock that another of its threads may hold.
template <typename Result, typename Body>
absl::StatusOr<Result> RunInChild(Body body) {
  static_assert(std::is_trivially_copyable_v<Result>);
  struct Reply {
    bool done = false;
    absl::StatusCode code = absl::StatusCode::kOk;
    FixedText message;
    Result result;
  };
  void* shared =
      mmap(nullptr, sizeof(Reply), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return absl::InternalError(absl::StrCat("mmap: ", strerror(errno)));
  const absl::Cleanup unmap = [&] { munmap(shared, sizeof(Reply)); };
  Reply& reply = *new (shared) Reply;

  const pid_t child = fork();
  if (child == 0) {
    absl::StatusOr<Result> result;
    try {
      result = body();
    } catch (const std::exception& error) {
      result = absl::InternalError(error.what());
    }
    reply = {true, result.status().code(), FixedText(result.status().message()),
             result.value_or(Result())};
    _exit(0);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) {
    return absl::InternalError(absl::StrCat("cannot run a process: ", strerror(errno)));
  }
  if (!reply.done) {
    return absl::InternalError(absl::StrCat(
        "its process ended early: ", WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "exit"));
  }
  if (reply.code != absl::StatusCode::kOk) return absl::Status(reply.code, reply.message.c_str());
  return reply.result;
}

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_PEERS_CHILD_H_
