// The driver API for copies and memsets (rules 33 to 35). A call without a stream goes to the
// default stream, and waits only as far as CUDA promises that it does.
#include <cuda.h>

#include <cstring>

#include "lib/sim/api/versions.h"
#include "lib/sim/machine/call.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
namespace unfrag::sim {
namespace {

// Where a call's work goes, and whether it is the variant without "Async".
struct Route {
  CUstream stream;
  bool synchronous = false;
};

const Route kLegacy = {CU_STREAM_LEGACY, true};
const Route kPerThread = {CU_STREAM_PER_THREAD, true};

template <typename Body>
CUresult CallOnRoute(Function function, Route route, uint64_t size, Body body) {
  return CallInContext(function, [&](Machine& machine, int /*device*/) {
    Stream* stream = nullptr;
    UNFRAG_SIM_TRY(machine.streams.Find(route.stream, stream));
    if (route.synchronous) UNFRAG_SIM_TRY(machine.captures.CheckNotCapturing(*stream, 53));
    return size == 0 ? CUDA_SUCCESS : body(machine, *stream);
  });
}

CUresult SubmitChecked(Machine& machine, Stream& stream, Operation operation) {
  for (const Touch& touch : operation.touches) UNFRAG_SIM_TRY(machine.pages.CheckCopy(touch));
  return machine.dispatcher.Submit(stream, std::move(operation));
}

CUresult SubmitCopy(Machine& machine, Stream& stream, Operation operation) {
  const uint64_t size = operation.touches.front().size;
  UNFRAG_SIM_TRY(SubmitChecked(machine, stream, std::move(operation)));
  CountUnlessPaused(machine.ledger.totals.copied_bytes, size);
  return CUDA_SUCCESS;
}

template <typename Element>
CUresult Fill(Function function, Route route, uint64_t target, Element value, uint64_t count) {
  return CallOnRoute(function, route, count, [&](Machine& machine, Stream& stream) {
    if (target % sizeof(value) != 0 || count > UINT64_MAX / sizeof(value)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const uint64_t size = count * sizeof(value);
    const uint32_t word = sizeof(value) == 1 ? value * 0x01010101U : value;
    PageTable& pages = machine.pages;
    return SubmitChecked(machine, stream,
                         {{{target, size, true, stream.device}}, [&pages, target, size, word] {
                            pages.Write(target, Run{size, word});
                          }});
  });
}

CUresult Upload(Function function, Route route, uint64_t target, const void* source,
                uint64_t size) {
  return CallOnRoute(function, route, size, [&](Machine& machine, Stream& stream) {
    if (source == nullptr) return CUDA_ERROR_INVALID_VALUE;
    PageTable& pages = machine.pages;
    Operation upload = {{{target, size, true, stream.device}}};
    UNFRAG_SIM_TRY(pages.CheckCopy(upload.touches.front()));
    const bool pinned = machine.pinned.Contains(source);
    if (pinned) {
      upload.effect = [=, &pages] { pages.Write(target, BytesFromHost(source, size)); };
    } else {
      // Pageable memory is staged before the call returns, but may reach the device later.
      if (route.synchronous) machine.dispatcher.Await(stream);
      upload.effect = [&pages, target, staged = BytesFromHost(source, size)] {
        pages.Write(target, staged);
      };
    }
    UNFRAG_SIM_TRY(SubmitCopy(machine, stream, std::move(upload)));
    if (route.synchronous && pinned) machine.dispatcher.Await(stream);
    return CUDA_SUCCESS;
  });
}

CUresult Download(Function function, Route route, void* target, uint64_t source, uint64_t size) {
  return CallOnRoute(function, route, size, [&](Machine& machine, Stream& stream) {
    if (target == nullptr) return CUDA_ERROR_INVALID_VALUE;
    PageTable& pages = machine.pages;
    UNFRAG_SIM_TRY(SubmitCopy(machine, stream,
                              {{{source, size, false, stream.device}},
                               [=, &pages] { BytesToHost(pages.Read(source, size), target); }}));
    if (route.synchronous) {
      machine.dispatcher.Await(stream);
    } else if (stream.capture == nullptr && !machine.pinned.Contains(target)) {
      // A copy to pageable memory blocks in practice, but the host may not count on it.
      machine.scheduler.Block(stream.timeline->Last());
    }
    return CUDA_SUCCESS;
  });
}

Operation DeviceCopy(PageTable& pages, Touch target, Touch source) {
  return {{source, target},
          [=, &pages] { pages.Write(target.address, pages.Read(source.address, source.size)); }};
}

CUresult Copy(Function function, Route route, uint64_t target, uint64_t source, uint64_t size) {
  return CallOnRoute(function, route, size, [&](Machine& machine, Stream& stream) {
    return SubmitCopy(machine, stream,
                      DeviceCopy(machine.pages, {target, size, true, stream.device},
                                 {source, size, false, stream.device}));
  });
}

CUresult CopyPeer(Function function, Route route, uint64_t target, CUcontext target_context,
                  uint64_t source, CUcontext source_context, uint64_t size) {
  return CallOnRoute(function, route, size, [&](Machine& machine, Stream& stream) {
    Touch to = {target, size, true};
    Touch from = {source, size, false};
    UNFRAG_SIM_TRY(machine.contexts.Find(target_context, to.device));
    UNFRAG_SIM_TRY(machine.contexts.Find(source_context, from.device));
    return SubmitCopy(machine, stream, DeviceCopy(machine.pages, to, from));
  });
}

CUresult CopyOnHost(Function function, Route route, void* target, const void* source,
                    uint64_t size) {
  return CallOnRoute(function, route, size, [&](Machine& machine, Stream& stream) {
    if (target == nullptr || source == nullptr) return CUDA_ERROR_INVALID_VALUE;
    UNFRAG_SIM_TRY(
        machine.dispatcher.Submit(stream, {{}, [=] { std::memmove(target, source, size); }}));
    if (stream.capture == nullptr) machine.dispatcher.Await(stream);
    return CUDA_SUCCESS;
  });
}

CUresult CopyAny(Function function, Route route, uint64_t target, uint64_t source, uint64_t size) {
  void* const host_target = reinterpret_cast<void*>(target);
  const void* const host_source = reinterpret_cast<const void*>(source);
  if (target >= kFirstDeviceAddress) {
    return source >= kFirstDeviceAddress ? Copy(function, route, target, source, size)
                                         : Upload(function, route, target, host_source, size);
  }
  return source >= kFirstDeviceAddress
             ? Download(function, route, host_target, source, size)
             : CopyOnHost(function, route, host_target, host_source, size);
}

}  // namespace

#define UNFRAG_SIM_SPREAD(...) __VA_ARGS__

// Defines the four symbols of one operation: with and without a stream, each for the legacy and
// for the per-thread default stream.
#define UNFRAG_SIM_TRANSFER(name, version, async_version, implementation, parameters, ...)    \
  extern "C" CUresult name##version parameters {                                              \
    return implementation(#name, kLegacy, __VA_ARGS__);                                       \
  }                                                                                           \
  extern "C" CUresult name##version##_ptds parameters {                                       \
    return implementation(#name, kPerThread, __VA_ARGS__);                                    \
  }                                                                                           \
  extern "C" CUresult name##Async##async_version(UNFRAG_SIM_SPREAD parameters, CUstream on) { \
    return implementation(#name "Async", {on}, __VA_ARGS__);                                  \
  }                                                                                           \
  extern "C" CUresult name##Async##async_version##_ptsz(UNFRAG_SIM_SPREAD parameters,         \
                                                        CUstream on) {                        \
    return implementation(#name "Async", {PerThread(on)}, __VA_ARGS__);                       \
  }

UNFRAG_SIM_TRANSFER(cuMemsetD8, _v2, , Fill, (CUdeviceptr to, unsigned char value, size_t count),
                    to, value, count)
UNFRAG_SIM_TRANSFER(cuMemsetD32, _v2, , Fill, (CUdeviceptr to, unsigned value, size_t count), to,
                    value, count)
UNFRAG_SIM_TRANSFER(cuMemcpyHtoD, _v2, _v2, Upload, (CUdeviceptr to, const void* from, size_t size),
                    to, from, size)
UNFRAG_SIM_TRANSFER(cuMemcpyDtoH, _v2, _v2, Download, (void* to, CUdeviceptr from, size_t size), to,
                    from, size)
UNFRAG_SIM_TRANSFER(cuMemcpyDtoD, _v2, _v2, Copy, (CUdeviceptr to, CUdeviceptr from, size_t size),
                    to, from, size)
UNFRAG_SIM_TRANSFER(cuMemcpy, , , CopyAny, (CUdeviceptr to, CUdeviceptr from, size_t size), to,
                    from, size)
UNFRAG_SIM_TRANSFER(cuMemcpyPeer, , , CopyPeer,
                    (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                     size_t size),
                    to, to_context, from, from_context, size)

}  // namespace unfrag::sim
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
