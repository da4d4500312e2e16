// The device under test, as the program around the allocator sees it.

#ifndef UNFRAG_TESTS_SUPPORT_TEST_GPU_H_
#define UNFRAG_TESTS_SUPPORT_TEST_GPU_H_

#include <functional>
#include <string_view>

#include "lib/tool/gpu/gpu.h"
#include "tests/support/expect.h"

// A driver call of the test's own, which the simulator neither counts nor fails. The first gives
// its result, and the second ends the test unless it succeeds.
#define TRY_CUDA(name, ...) \
  (::unfrag::test::OwnCalls(), UNFRAG_CUDA(::unfrag::test::TestGpu(), name)(__VA_ARGS__))
#define MUST_CUDA(name, ...) \
  ::unfrag::test::Must(::unfrag::test::TestGpu().Check(TRY_CUDA(name, __VA_ARGS__), #name))

namespace unfrag::test {

// The simulator, or the GPU that UNFRAG_TEST_DEVICE numbers. Opened on first use, for good. With
// UNFRAG_DRIVER too, that library counts as a GPU even if it is the simulator.
tool::Gpu& TestGpu();
// Skips the test on a GPU.
const tool::Simulator& Sim();

// While it lives, this thread's driver calls are the test's own.
class OwnCalls {
 public:
  OwnCalls();
  ~OwnCalls();
  OwnCalls(const OwnCalls&) = delete;
  OwnCalls& operator=(const OwnCalls&) = delete;
};

// While it lives, `hook` runs before each of the allocator's driver calls, on the calling thread.
class DriverHook {
 public:
  explicit DriverHook(std::function<void(std::string_view function)> hook);
  ~DriverHook();
  DriverHook(const DriverHook&) = delete;
  DriverHook& operator=(const DriverHook&) = delete;

 private:
  std::function<void(std::string_view)> hook_;
};

CUcontext CurrentContext();

// An executable graph, made by ending the capture on `stream`.
class Graph {
 public:
  explicit Graph(Stream stream);
  // NOLINTNEXTLINE(bugprone-exception-escape): only opening the GPU throws, and it is open.
  ~Graph() { TRY_CUDA(cuGraphExecDestroy, executable_); }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  void Launch(Stream stream) const { MUST_CUDA(cuGraphLaunch, executable_, stream); }

 private:
  CUgraphExec executable_ = nullptr;
};

// Orders the next work of `waiter` after the work of `other` so far.
void OrderAfter(Stream waiter, Stream other);

}  // namespace unfrag::test

#endif  // UNFRAG_TESTS_SUPPORT_TEST_GPU_H_
