#ifndef UNFRAG_LIB_TOOL_DOCTOR_RIG_H_
#define UNFRAG_LIB_TOOL_DOCTOR_RIG_H_

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "lib/tool/gpu/gpu.h"

// Calls a driver function whose result is the question.
#define UNFRAG_ATTEMPT(rig, name, ...) \
  (rig).Attempt<decltype(&::name)>(UNFRAG_CUDA_SYMBOL_NAME(name), __VA_ARGS__)

// Calls a driver function that has to work for the experiment to mean anything.
#define UNFRAG_REQUIRE(rig, name, ...) (rig).Require(UNFRAG_ATTEMPT(rig, name, __VA_ARGS__), #name)

namespace unfrag::tool {

// The memory, streams and events of one experiment on the bare driver, all given back at its end.
// After the first required call fails no other is made, so experiments read as straight lines.
class Rig {
 public:
  using Handle = CUmemGenericAllocationHandle;

  explicit Rig(const Gpu& gpu) : gpu_(gpu) {}
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  const Gpu& gpu() const { return gpu_; }
  const absl::Status& status() const { return status_; }

  template <typename Function, typename... Arguments>
  CUresult Attempt(const char* symbol, Arguments... arguments) const {
    const auto function = reinterpret_cast<Function>(gpu_.Symbol(symbol));
    return status_.ok() && function != nullptr ? function(arguments...) : CUDA_ERROR_NOT_FOUND;
  }
  bool Require(CUresult result, const char* call);
  std::string ErrorName(CUresult result) const;
  void AtEnd(std::function<void()> undo) { undo_.push_back(std::move(undo)); }

  int Attribute(int attribute) const;  // Zero if the driver does not know it.
  CUmemAllocationProp Properties() const;
  size_t page();  // The minimum granularity.
  size_t FreeBytes();

  Handle Create(size_t bytes) { return Create(bytes, Properties()); }
  Handle Create(size_t bytes, const CUmemAllocationProp& properties);
  Handle Adopt(Handle handle);
  void Release(Handle handle);
  CUdeviceptr Reserve(size_t bytes, size_t alignment = 0);
  CUresult TryMap(CUdeviceptr address, size_t bytes, Handle handle);
  CUresult TryGrant(CUdeviceptr address, size_t bytes) const;
  CUresult TryUnmap(CUdeviceptr address, size_t bytes);
  void Map(CUdeviceptr at, size_t bytes, Handle h) { Require(TryMap(at, bytes, h), "cuMemMap"); }
  void Grant(CUdeviceptr at, size_t bytes) { Require(TryGrant(at, bytes), "cuMemSetAccess"); }
  void Unmap(CUdeviceptr at, size_t bytes) { Require(TryUnmap(at, bytes), "cuMemUnmap"); }

  // Maps a handle, accessibly, in a reservation of its own.
  CUdeviceptr MapAlone(Handle handle, size_t bytes);
  // One reservation of pages, each a handle of its own, made accessible by one call.
  CUdeviceptr MapPages(size_t count);

  CUstream NewStream(unsigned flags = CU_STREAM_NON_BLOCKING);
  CUevent NewEvent();
  CUevent Record(CUstream stream);
  void Fill(CUdeviceptr address, size_t bytes, uint32_t word, CUstream stream);
  // Whether the range holds nothing but `word` once the stream's work has ended.
  bool Holds(CUdeviceptr address, size_t bytes, uint32_t word, CUstream stream);
  void Await(CUstream stream) { UNFRAG_REQUIRE(*this, cuStreamSynchronize, stream); }
  // Captures what during() queues on the stream. Null if that spoils the capture.
  CUgraph Capture(CUstream stream, const std::function<void()>& during);

  // Queues some tens of milliseconds of memsets on memory that nothing else uses.
  void KeepBusy(CUstream stream);
  bool IsBusy(CUstream stream) const;

 private:
  const Gpu& gpu_;
  absl::Status status_;
  size_t page_ = 0;
  std::multiset<Handle> handles_;
  std::map<CUdeviceptr, size_t> mappings_;
  std::vector<std::function<void()>> undo_;
  CUdeviceptr scratch_ = 0;
  size_t scratch_bytes_ = 0;
  int busy_fills_ = 0;
};

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_DOCTOR_RIG_H_
