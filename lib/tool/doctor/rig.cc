#include "lib/tool/doctor/rig.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace unfrag::tool {

Rig::~Rig() {
  status_ = absl::OkStatus();
  gpu_.MakeCurrent().IgnoreError();
  gpu_.Synchronize().IgnoreError();
  for (const auto& [address, bytes] : mappings_) UNFRAG_ATTEMPT(*this, cuMemUnmap, address, bytes);
  for (const Handle handle : handles_) UNFRAG_ATTEMPT(*this, cuMemRelease, handle);
  std::for_each(undo_.rbegin(), undo_.rend(), [](const auto& undo) { undo(); });
}

bool Rig::Require(CUresult result, const char* call) {
  if (status_.ok()) status_ = gpu_.Check(result, call);
  return status_.ok();
}

std::string Rig::ErrorName(CUresult result) const {
  const char* name = nullptr;
  UNFRAG_CUDA(gpu_, cuGetErrorName)(result, &name);
  return name != nullptr ? std::string(absl::StripPrefix(name, "CUDA_ERROR_"))
                         : absl::StrCat("error ", +result);
}

int Rig::Attribute(int attribute) const {
  int value = 0;
  const CUresult result =
      UNFRAG_ATTEMPT(*this, cuDeviceGetAttribute, &value,
                     static_cast<CUdevice_attribute>(attribute), gpu_.ordinal());
  return result == CUDA_SUCCESS ? value : 0;
}

CUmemAllocationProp Rig::Properties() const {
  return {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
          .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu_.ordinal()}};
}

size_t Rig::page() {
  if (page_ == 0) {
    const CUmemAllocationProp properties = Properties();
    UNFRAG_REQUIRE(*this, cuMemGetAllocationGranularity, &page_, &properties,
                   CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    page_ = std::max<size_t>(page_, 1);  // Callers divide by it, even after a failure.
  }
  return page_;
}

size_t Rig::FreeBytes() {
  size_t free = 0;
  size_t total = 0;
  UNFRAG_REQUIRE(*this, cuMemGetInfo, &free, &total);
  return free;
}

Rig::Handle Rig::Create(size_t bytes, const CUmemAllocationProp& properties) {
  Handle handle = 0;
  UNFRAG_REQUIRE(*this, cuMemCreate, &handle, bytes, &properties, 0);
  return Adopt(handle);
}

Rig::Handle Rig::Adopt(Handle handle) {
  if (status_.ok()) handles_.insert(handle);
  return handle;
}

void Rig::Release(Handle handle) {
  if (UNFRAG_REQUIRE(*this, cuMemRelease, handle)) handles_.erase(handles_.find(handle));
}

CUdeviceptr Rig::Reserve(size_t bytes, size_t alignment) {
  CUdeviceptr address = 0;
  if (UNFRAG_REQUIRE(*this, cuMemAddressReserve, &address, bytes, std::max(alignment, page()), 0,
                     0)) {
    AtEnd([this, address, bytes] { UNFRAG_ATTEMPT(*this, cuMemAddressFree, address, bytes); });
  }
  return address;
}

CUresult Rig::TryMap(CUdeviceptr address, size_t bytes, Handle handle) {
  const CUresult result = UNFRAG_ATTEMPT(*this, cuMemMap, address, bytes, 0, handle, 0);
  if (result == CUDA_SUCCESS) mappings_[address] = bytes;
  return result;
}

CUresult Rig::TryGrant(CUdeviceptr address, size_t bytes) const {
  const CUmemAccessDesc grant = {Properties().location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return UNFRAG_ATTEMPT(*this, cuMemSetAccess, address, bytes, &grant, 1);
}

CUresult Rig::TryUnmap(CUdeviceptr address, size_t bytes) {
  const CUresult result = UNFRAG_ATTEMPT(*this, cuMemUnmap, address, bytes);
  if (result == CUDA_SUCCESS) {
    mappings_.erase(mappings_.lower_bound(address), mappings_.lower_bound(address + bytes));
  }
  return result;
}

CUdeviceptr Rig::MapAlone(Handle handle, size_t bytes) {
  const CUdeviceptr address = Reserve(bytes);
  Map(address, bytes, handle);
  Grant(address, bytes);
  return address;
}

CUdeviceptr Rig::MapPages(size_t count) {
  const CUdeviceptr address = Reserve(count * page());
  for (size_t i = 0; i < count; ++i) Map(address + i * page(), page(), Create(page()));
  Grant(address, count * page());
  return address;
}

CUstream Rig::NewStream(unsigned flags) {
  CUstream stream = nullptr;
  if (UNFRAG_REQUIRE(*this, cuStreamCreate, &stream, flags)) {
    AtEnd([this, stream] { UNFRAG_ATTEMPT(*this, cuStreamDestroy, stream); });
  }
  return stream;
}

CUevent Rig::NewEvent() {
  CUevent event = nullptr;
  if (UNFRAG_REQUIRE(*this, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING)) {
    AtEnd([this, event] { UNFRAG_ATTEMPT(*this, cuEventDestroy, event); });
  }
  return event;
}

CUevent Rig::Record(CUstream stream) {
  CUevent event = NewEvent();
  UNFRAG_REQUIRE(*this, cuEventRecord, event, stream);
  return event;
}

void Rig::Fill(CUdeviceptr address, size_t bytes, uint32_t word, CUstream stream) {
  UNFRAG_REQUIRE(*this, cuMemsetD32Async, address, word, bytes / sizeof(word), stream);
}

bool Rig::Holds(CUdeviceptr address, size_t bytes, uint32_t word, CUstream stream) {
  std::vector<uint32_t> words(bytes / sizeof(word), ~word);
  UNFRAG_REQUIRE(*this, cuMemcpyDtoHAsync, words.data(), address, bytes, stream);
  Await(stream);
  return std::all_of(words.begin(), words.end(), [&](uint32_t found) { return found == word; });
}

CUgraph Rig::Capture(CUstream stream, const std::function<void()>& during) {
  if (!UNFRAG_REQUIRE(*this, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL)) {
    return nullptr;
  }
  during();
  CUgraph graph = nullptr;
  // Made directly: the capture has to end even after a failure.
  const CUresult ended = UNFRAG_CUDA(gpu_, cuStreamEndCapture)(stream, &graph);
  return ended == CUDA_SUCCESS ? graph : nullptr;
}

void Rig::KeepBusy(CUstream stream) {
  if (scratch_ == 0) {
    scratch_bytes_ = std::max(size_t{128} << 20, page());
    scratch_ = MapAlone(Create(scratch_bytes_), scratch_bytes_);
    const auto time_fills = [&](int count) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < count; ++i) Fill(scratch_, scratch_bytes_, 0, stream);
      Await(stream);
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start) / count;
    };
    time_fills(1);  // The first use of memory is slow.
    // Beyond some hundreds, queuing more work would itself block the host.
    busy_fills_ =
        static_cast<int>(std::clamp(std::chrono::milliseconds(30) / time_fills(8), 4., 500.));
  }
  for (int i = 0; i < busy_fills_; ++i) Fill(scratch_, scratch_bytes_, i, stream);
}

bool Rig::IsBusy(CUstream stream) const {
  return UNFRAG_ATTEMPT(*this, cuStreamQuery, stream) == CUDA_ERROR_NOT_READY;
}

}  // namespace unfrag::tool
