// A CUDA program's view of one device, real or simulated: what the tool, the benchmarks and the
// tests need beside the allocator. It shares no code with the allocator.

#ifndef UNFRAG_LIB_TOOL_GPU_GPU_H_
#define UNFRAG_LIB_TOOL_GPU_GPU_H_

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "lib/tool/gpu/simulator.h"
#include "unfrag/options.h"

// Any driver function, typed and versioned as in cuda.h; null if the driver lacks it. It is looked
// up each time: UNFRAG_CUDA(gpu, cuMemCreate)(&handle, size, &properties, 0).
#define UNFRAG_CUDA(gpu, name) \
  reinterpret_cast<decltype(&::name)>((gpu).Symbol(UNFRAG_CUDA_SYMBOL_NAME(name)))
#define UNFRAG_CUDA_SYMBOL_NAME(name) #name

namespace unfrag::tool {

// Keeps the device's primary context alive, and current on the thread that opened it.
class Gpu {
 public:
  template <typename T>
  using Owned = std::unique_ptr<T, std::function<void(T*)>>;

  // `device` is "sim", an ordinal, or empty for GPU 0 if there is one and else the simulator. The
  // environment variable UNFRAG_DRIVER replaces libcuda.so.1.
  static absl::StatusOr<std::unique_ptr<Gpu>> Open(const std::string& device = "");
  // kIgnore treats the simulator as any other driver, to test the paths that a GPU takes.
  enum class Controls { kUse, kIgnore };
  static absl::StatusOr<std::unique_ptr<Gpu>> OpenDriver(const std::string& path, int ordinal,
                                                         Controls controls = Controls::kUse);
  ~Gpu();

  // Null on a GPU.
  const Simulator* simulator() const { return simulator_ ? &*simulator_ : nullptr; }
  int ordinal() const { return ordinal_; }
  const std::string& driver_path() const { return driver_path_; }
  // As Open takes it: "sim" or "0".
  std::string id() const;
  // For people: "simulated GPU" or "GPU 0 (NVIDIA H100)".
  const std::string& name() const { return name_; }
  // `options`, pointed at this driver and device.
  Options AllocatorOptions(Options options = {}) const;

  void* Symbol(const char* name) const;
  // An error that names the call and the result, unless that is success.
  absl::Status Check(CUresult result, const char* call) const;
  absl::Status MakeCurrent() const;

  struct Memory {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
  };
  absl::StatusOr<Memory> GetMemory() const;

  // These must not outlive the Gpu, or a reset of the simulator. Streams are non-blocking.
  absl::StatusOr<Owned<CUstream_st>> CreateStream() const;
  absl::StatusOr<Owned<CUevent_st>> CreateEvent() const;
  absl::StatusOr<Owned<void>> AllocatePinned(size_t bytes) const;

  // --- Queued work ---

  absl::Status Record(CUevent event, CUstream stream) const;
  absl::Status Wait(CUstream stream, CUevent event) const;
  absl::Status Fill(void* address, uint8_t value, size_t bytes, CUstream stream) const;
  absl::Status FillWords(void* address, uint32_t value, size_t words, CUstream stream) const;
  absl::Status CopyToHost(void* pinned, const void* address, size_t bytes, CUstream stream) const;
  // Stand-ins for kernels. The simulator tracks the whole range and touches no byte. A GPU
  // overwrites the range, or reads its last byte.
  absl::Status LaunchWrite(void* address, size_t bytes, CUstream stream) const;
  absl::Status LaunchRead(const void* address, size_t bytes, CUstream stream);

  // --- The program's own waits: the simulator does not count them ---

  absl::Status Synchronize() const;
  absl::Status Synchronize(CUstream stream) const;

 private:
  struct Functions;

  Gpu(void* library, std::string path, int ordinal);
  absl::Status Start(Controls controls);

  void* library_;  // Never closed: a driver does not survive that.
  std::string driver_path_;
  int ordinal_;
  std::string name_;
  std::unique_ptr<Functions> cuda_;
  std::optional<Simulator> simulator_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  Owned<void> read_target_;  // Where LaunchRead puts its byte on a GPU.
};

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_GPU_GPU_H_
