#include "tests/support/test_gpu.h"

#include <cstdlib>

namespace unfrag::test {
namespace {

absl::StatusOr<std::unique_ptr<tool::Gpu>> OpenTestGpu() {
  const char* device = std::getenv("UNFRAG_TEST_DEVICE");
  if (device == nullptr || *device == '\0') return tool::Gpu::Open("sim");
  const char* driver = std::getenv("UNFRAG_DRIVER");
  if (driver == nullptr || *driver == '\0') return tool::Gpu::Open(device);
  return tool::Gpu::OpenDriver(driver, std::stoi(device), tool::Gpu::Controls::kIgnore);
}

}  // namespace

tool::Gpu& TestGpu() {
  static tool::Gpu* const gpu = Must(OpenTestGpu()).release();
  return *gpu;
}

const tool::Simulator& Sim() {
  if (TestGpu().simulator() == nullptr) Skip("this test needs the simulator's controls");
  return *TestGpu().simulator();
}

OwnCalls::OwnCalls() {
  if (const tool::Simulator* simulator = TestGpu().simulator()) simulator->pause();
}

// NOLINTNEXTLINE(bugprone-exception-escape): only opening the GPU throws, and it is open.
OwnCalls::~OwnCalls() {
  if (const tool::Simulator* simulator = TestGpu().simulator()) simulator->resume();
}

DriverHook::DriverHook(std::function<void(std::string_view)> hook) : hook_(std::move(hook)) {
  Sim().set_hook(
      [](const char* function, void* self) { static_cast<DriverHook*>(self)->hook_(function); },
      this);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only opening the GPU throws, and it is open.
DriverHook::~DriverHook() { Sim().set_hook(nullptr, nullptr); }

CUcontext CurrentContext() {
  CUcontext context = nullptr;
  MUST_CUDA(cuCtxGetCurrent, &context);
  return context;
}

Graph::Graph(Stream stream) {
  CUgraph graph = nullptr;
  MUST_CUDA(cuStreamEndCapture, stream, &graph);
  // Another capture may be under way, which bars instantiating in any other mode (rule 51).
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  MUST_CUDA(cuThreadExchangeStreamCaptureMode, &mode);
  MUST_CUDA(cuGraphInstantiateWithFlags, &executable_, graph, 0);
  MUST_CUDA(cuThreadExchangeStreamCaptureMode, &mode);
  MUST_CUDA(cuGraphDestroy, graph);
}

void OrderAfter(Stream waiter, Stream other) {
  const OwnCalls own;
  const auto event = Must(TestGpu().CreateEvent());
  Must(TestGpu().Record(event.get(), other));
  Must(TestGpu().Wait(waiter, event.get()));
}

}  // namespace unfrag::test
