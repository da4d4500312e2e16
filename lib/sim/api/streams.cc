// The driver API for streams and events.
#include <cuda.h>

#include <algorithm>

#include "lib/sim/api/versions.h"
#include "lib/sim/machine/call.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
namespace unfrag::sim {
namespace {

CUresult CreateStream(Function function, CUstream* handle, unsigned flags, int priority) {
  return Call(function, [&](Machine& machine) {
    if (handle == nullptr) return CUDA_ERROR_INVALID_VALUE;
    return machine.streams.Create(flags, priority, *handle);
  });
}

CUresult RecordEvent(Function function, CUevent event, CUstream handle, unsigned flags) {
  return CallOnStream(function, handle, [&](Machine& machine, Stream& stream) {
    if (flags > CU_EVENT_RECORD_EXTERNAL) return CUDA_ERROR_INVALID_VALUE;
    return machine.dispatcher.Record(stream, event, flags == CU_EVENT_RECORD_EXTERNAL);
  });
}

// The host may not look at captured work, nor at any work if its capture mode bars it.
template <typename Body>
CUresult CallToObserve(Function function, CUstream handle, Body body) {
  return CallOnStream(function, handle, [&](Machine& machine, Stream& stream) {
    UNFRAG_SIM_TRY(machine.captures.CheckNotCapturing(stream, 53));
    UNFRAG_SIM_TRY(machine.captures.CheckUnsafeCall());
    return body(machine, stream);
  });
}

template <typename Body>
CUresult CallToObserve(Function function, CUevent handle, Body body) {
  return Call(function, [&](Machine& machine) {
    Event* event = nullptr;
    UNFRAG_SIM_TRY(machine.streams.FindEvent(handle, event));
    UNFRAG_SIM_TRY(machine.captures.CheckNotCaptured(*event));
    UNFRAG_SIM_TRY(machine.captures.CheckUnsafeCall());
    return body(machine, *event);
  });
}

}  // namespace

extern "C" {

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return CreateStream("cuStreamCreate", handle, flags, 0);
}

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  return CreateStream("cuStreamCreateWithPriority", handle, flags, priority);
}

CUresult cuStreamDestroy_v2(CUstream handle) {
  return CallOnStream("cuStreamDestroy", handle, [&](Machine& machine, Stream& stream) {
    if (Streams::IsDefault(handle)) {
      return machine.ledger.Breach(49, "a default stream cannot be destroyed",
                                   CUDA_ERROR_INVALID_HANDLE);
    }
    machine.captures.Leave(stream);
    machine.streams.Destroy(handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  return CallOnStream("cuStreamGetId", handle, [&](Machine& machine, Stream& stream) {
    UNFRAG_SIM_TRY(machine.captures.CheckNotCapturing(stream, 56));
    return Store(id, stream.id);
  });
}

CUresult cuStreamGetDevice(CUstream handle, CUdevice* device) {
  return CallOnStream("cuStreamGetDevice", handle, [&](Machine& machine, Stream& stream) {
    UNFRAG_SIM_TRY(machine.captures.CheckNotCapturing(stream, 56));
    return Store(device, stream.device);
  });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return CallOnStream("cuStreamGetCtx", handle, [&](Machine&, Stream& stream) {
    return Store(context, Contexts::Handle(stream.device));
  });
}

CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx_st** green) {
  if (green != nullptr) *green = nullptr;
  return cuStreamGetCtx(handle, context);
}

CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return CallOnStream("cuStreamGetFlags", handle, [&](Machine&, Stream& stream) {
    return Store(flags, stream.kind == Stream::Kind::kNonBlocking ? CU_STREAM_NON_BLOCKING
                                                                  : CU_STREAM_DEFAULT);
  });
}

CUresult cuStreamGetPriority(CUstream handle, int* priority) {
  return CallOnStream("cuStreamGetPriority", handle,
                      [&](Machine&, Stream& stream) { return Store(priority, stream.priority); });
}

CUresult cuStreamQuery(CUstream handle) {
  return CallToObserve("cuStreamQuery", handle, [&](Machine& machine, Stream& stream) {
    const Streams::Snapshots work = machine.streams.Outstanding(stream);
    const auto done = [](const Snapshot& snapshot) { return snapshot.point.Done(); };
    if (!std::all_of(work.begin(), work.end(), done)) return CUDA_ERROR_NOT_READY;
    std::for_each(work.begin(), work.end(), Scheduler::Observe);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return CallToObserve("cuStreamSynchronize", handle, [&](Machine& machine, Stream& stream) {
    CountUnlessPaused(machine.ledger.totals.host_waits);
    machine.dispatcher.Await(stream);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
  return CallOnStream("cuStreamWaitEvent", handle, [&](Machine& machine, Stream& stream) {
    if (flags > CU_EVENT_WAIT_EXTERNAL) return CUDA_ERROR_INVALID_VALUE;
    UNFRAG_SIM_TRY(machine.dispatcher.Wait(stream, event, flags == CU_EVENT_WAIT_EXTERNAL));
    CountUnlessPaused(machine.ledger.totals.stream_waits);
    return CUDA_SUCCESS;
  });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  return CallOnStream("cuLaunchHostFunc", handle, [&](Machine& machine, Stream& stream) {
    if (function == nullptr) return CUDA_ERROR_INVALID_VALUE;
    return machine.dispatcher.Submit(stream,
                                     {.effect = [=] { function(argument); }, .on_host = true});
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return Call("cuEventCreate", [&](Machine& machine) {
    constexpr unsigned kKnown =
        CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;
    if (handle == nullptr || (flags & ~kKnown) != 0) return CUDA_ERROR_INVALID_VALUE;
    return machine.streams.CreateEvent(*handle);
  });
}

CUresult cuEventDestroy_v2(CUevent handle) {
  return Call("cuEventDestroy", [&](Machine& machine) {
    Event* event = nullptr;
    UNFRAG_SIM_TRY(machine.streams.FindEvent(handle, event));
    machine.streams.DestroyEvent(handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return RecordEvent("cuEventRecord", event, stream, 0);
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  return RecordEvent("cuEventRecordWithFlags", event, stream, flags);
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent handle) {
  return Call("cuCtxRecordEvent", [&](Machine& machine) {
    int device = 0;
    UNFRAG_SIM_TRY(machine.contexts.Find(context, device));
    return machine.dispatcher.RecordOnDevice(device, handle);
  });
}

CUresult cuEventQuery(CUevent handle) {
  return CallToObserve("cuEventQuery", handle, [&](Machine& machine, Event& event) {
    const bool slow = std::exchange(event.fresh, false) && machine.ledger.settings.slow_events;
    if (slow || !Scheduler::CatchUp(event.snapshot.point)) return CUDA_ERROR_NOT_READY;
    Scheduler::Observe(event.snapshot);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return CallToObserve("cuEventSynchronize", handle, [&](Machine& machine, Event& event) {
    CountUnlessPaused(machine.ledger.totals.host_waits);
    event.fresh = false;
    machine.scheduler.Await(event.snapshot);
    return CUDA_SUCCESS;
  });
}

}  // extern "C"
}  // namespace unfrag::sim
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
