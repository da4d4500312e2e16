#include "lib/tool/gpu/gpu.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "lib/core/base/status.h"

// clang-format off
#define UNFRAG_GPU_FUNCTIONS(X)                                                            \
  X(cuInit) X(cuGetErrorName) X(cuDeviceGet) X(cuDeviceGetName) X(cuDevicePrimaryCtxRetain) \
  X(cuDevicePrimaryCtxRelease) X(cuCtxSetCurrent) X(cuCtxSynchronize) X(cuMemGetInfo)      \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent)         \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuMemHostAlloc) X(cuMemFreeHost)   \
  X(cuMemsetD8Async) X(cuMemsetD32Async) X(cuMemcpyDtoHAsync)
// clang-format on

#define UNFRAG_GPU_CALL(name, ...) Check(cuda_->name(__VA_ARGS__), #name)

namespace unfrag::tool {
namespace {

CUdeviceptr DevicePointer(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

absl::StatusOr<std::unique_ptr<Gpu>> OpenSimulator() {
  UNFRAG_ASSIGN(const std::string path, FindSimulator());
  return Gpu::OpenDriver(path, 0);
}

}  // namespace

struct Gpu::Functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses): declares a member.
#define UNFRAG_DECLARE(name) decltype(&::name) name = nullptr;
  UNFRAG_GPU_FUNCTIONS(UNFRAG_DECLARE)
#undef UNFRAG_DECLARE
};

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::Open(const std::string& device) {
  if (absl::EqualsIgnoreCase(device, "sim")) return OpenSimulator();
  int ordinal = 0;
  if (!device.empty() && (!absl::SimpleAtoi(device, &ordinal) || ordinal < 0)) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", device, "\" is not a device: write sim, or a GPU's number"));
  }
  const char* chosen = std::getenv("UNFRAG_DRIVER");
  if (chosen != nullptr && *chosen != '\0') return OpenDriver(chosen, ordinal);

  auto gpu = OpenDriver("libcuda.so.1", ordinal);
  return device.empty() && absl::IsUnavailable(gpu.status()) ? OpenSimulator() : std::move(gpu);
}

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::OpenDriver(const std::string& path, int ordinal,
                                                     Controls controls) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot load the CUDA driver: ", dlerror()));
  }
  std::unique_ptr<Gpu> gpu(new Gpu(library, path, ordinal));
  UNFRAG_TRY(gpu->Start(controls));
  return gpu;
}

Gpu::Gpu(void* library, std::string path, int ordinal)
    : library_(library),
      driver_path_(std::move(path)),
      ordinal_(ordinal),
      cuda_(std::make_unique<Functions>()) {}

absl::Status Gpu::Start(Controls controls) {
  const char* missing = nullptr;
#define UNFRAG_BIND(name)                 \
  cuda_->name = UNFRAG_CUDA(*this, name); \
  if (cuda_->name == nullptr) missing = #name;
  UNFRAG_GPU_FUNCTIONS(UNFRAG_BIND)
#undef UNFRAG_BIND
  if (missing != nullptr) {
    return absl::UnavailableError(absl::StrCat(driver_path_, " has no function ", missing));
  }
  if (auto bound = Simulator::Bind(library_); bound.ok() && controls == Controls::kUse) {
    simulator_ = *bound;
  }

  absl::Status found = UNFRAG_GPU_CALL(cuInit, 0);
  if (found.ok()) found = UNFRAG_GPU_CALL(cuDeviceGet, &device_, ordinal_);
  if (!found.ok()) {
    return absl::UnavailableError(
        absl::StrCat("there is no GPU ", ordinal_, ": ", found.message()));
  }
  std::array<char, 256> model = {};
  UNFRAG_TRY(UNFRAG_GPU_CALL(cuDeviceGetName, model.data(), model.size() - 1, device_));
  name_ = simulator_ ? "simulated GPU" : absl::StrCat("GPU ", ordinal_, " (", model.data(), ")");
  UNFRAG_TRY(UNFRAG_GPU_CALL(cuDevicePrimaryCtxRetain, &context_, device_));
  return MakeCurrent();
}

Gpu::~Gpu() {
  if (context_ == nullptr) return;
  read_target_.reset();
  cuda_->cuDevicePrimaryCtxRelease(device_);
}

std::string Gpu::id() const { return simulator_ ? "sim" : absl::StrCat(ordinal_); }

Options Gpu::AllocatorOptions(Options options) const {
  options.device = ordinal_;
  options.driver_path = driver_path_;
  return options;
}

void* Gpu::Symbol(const char* name) const { return dlsym(library_, name); }

absl::Status Gpu::Check(CUresult result, const char* call) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* name = nullptr;
  cuda_->cuGetErrorName(result, &name);
  return absl::InternalError(
      absl::StrCat(call, " gave ", name != nullptr ? name : "error", " (", +result, ")"));
}

absl::Status Gpu::MakeCurrent() const { return UNFRAG_GPU_CALL(cuCtxSetCurrent, context_); }

absl::StatusOr<Gpu::Memory> Gpu::GetMemory() const {
  Memory memory;
  UNFRAG_TRY(UNFRAG_GPU_CALL(cuMemGetInfo, &memory.free_bytes, &memory.total_bytes));
  return memory;
}

absl::StatusOr<Gpu::Owned<CUstream_st>> Gpu::CreateStream() const {
  CUstream stream = nullptr;
  UNFRAG_TRY(UNFRAG_GPU_CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  return Owned<CUstream_st>(stream, cuda_->cuStreamDestroy);
}

absl::StatusOr<Gpu::Owned<CUevent_st>> Gpu::CreateEvent() const {
  CUevent event = nullptr;
  UNFRAG_TRY(UNFRAG_GPU_CALL(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
  return Owned<CUevent_st>(event, cuda_->cuEventDestroy);
}

absl::StatusOr<Gpu::Owned<void>> Gpu::AllocatePinned(size_t bytes) const {
  void* memory = nullptr;
  UNFRAG_TRY(UNFRAG_GPU_CALL(cuMemHostAlloc, &memory, bytes, 0));
  return Owned<void>(memory, cuda_->cuMemFreeHost);
}

absl::Status Gpu::Record(CUevent event, CUstream stream) const {
  return UNFRAG_GPU_CALL(cuEventRecord, event, stream);
}

absl::Status Gpu::Wait(CUstream stream, CUevent event) const {
  return UNFRAG_GPU_CALL(cuStreamWaitEvent, stream, event, 0);
}

absl::Status Gpu::Fill(void* address, uint8_t value, size_t bytes, CUstream stream) const {
  return UNFRAG_GPU_CALL(cuMemsetD8Async, DevicePointer(address), value, bytes, stream);
}

absl::Status Gpu::FillWords(void* address, uint32_t value, size_t words, CUstream stream) const {
  return UNFRAG_GPU_CALL(cuMemsetD32Async, DevicePointer(address), value, words, stream);
}

absl::Status Gpu::CopyToHost(void* pinned, const void* address, size_t bytes,
                             CUstream stream) const {
  return UNFRAG_GPU_CALL(cuMemcpyDtoHAsync, pinned, DevicePointer(address), bytes, stream);
}

absl::Status Gpu::LaunchWrite(void* address, size_t bytes, CUstream stream) const {
  if (!simulator_) return Fill(address, 0xA5, bytes, stream);
  const int result = simulator_->launch(stream, DevicePointer(address), bytes, UNFRAG_SIM_WRITE);
  return Check(static_cast<CUresult>(result), "a writing kernel");
}

absl::Status Gpu::LaunchRead(const void* address, size_t bytes, CUstream stream) {
  if (simulator_) {
    const int result = simulator_->launch(stream, DevicePointer(address), bytes, UNFRAG_SIM_READ);
    return Check(static_cast<CUresult>(result), "a reading kernel");
  }
  if (bytes == 0) return absl::OkStatus();
  if (!read_target_) {
    UNFRAG_ASSIGN(read_target_, AllocatePinned(1));
  }
  return CopyToHost(read_target_.get(), static_cast<const char*>(address) + bytes - 1, 1, stream);
}

absl::Status Gpu::Synchronize() const {
  if (simulator_) simulator_->pause();
  const CUresult result = cuda_->cuCtxSynchronize();
  if (simulator_) simulator_->resume();
  return Check(result, "cuCtxSynchronize");
}

absl::Status Gpu::Synchronize(CUstream stream) const {
  if (simulator_) simulator_->pause();
  const CUresult result = cuda_->cuStreamSynchronize(stream);
  if (simulator_) simulator_->resume();
  return Check(result, "cuStreamSynchronize");
}

}  // namespace unfrag::tool
