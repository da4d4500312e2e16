// Streams and events.

#include "lib/sim/runtime/runtime.h"

namespace unfrag::sim_runtime {
extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  if (leastPriority != nullptr) *leastPriority = 0;
  if (greatestPriority != nullptr) *greatestPriority = -5;
  return cudaSuccess;
}

// Priorities mean nothing where no kernel runs.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(pStream, flags);
}

cudaError_t cudaStreamGetPriority(cudaStream_t /*hStream*/, int* priority) {
  *priority = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamGetId(cudaStream_t hStream, unsigned long long* streamId) {
  return Forward(cuStreamGetId, hStream, streamId);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned flags) {
  return Forward(cuStreamCreate, pStream, flags);
}

cudaError_t cudaStreamCreate(cudaStream_t* pStream) {
  return cudaStreamCreateWithFlags(pStream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return Forward(cuStreamDestroy, stream); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return Forward(cuStreamQuery, stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Forward(cuStreamSynchronize, stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return Forward(cuStreamWaitEvent, stream, event, flags);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void* userData) {
  return Forward(cuLaunchHostFunc, stream, fn, userData);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return Forward(cuEventCreate, event, flags & ~unsigned{cudaEventInterprocess});
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return Forward(cuEventDestroy, event); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return Forward(cuEventQuery, event); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return Forward(cuEventSynchronize, event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Forward(cuEventRecord, event, stream);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  if (flags != cudaEventRecordDefault) return Report(CUDA_ERROR_NOT_SUPPORTED);
  return cudaEventRecord(event, stream);
}

// Simulated work takes no time.
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  *ms = 0;
  const cudaError_t error = cudaEventQuery(start);
  return error == cudaSuccess ? cudaEventQuery(end) : error;
}

// Each process has a simulator of its own, so the sender waits for the event, and the receiver gets
// one that was never recorded and so reads as complete (rule 47).
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  *handle = {};
  return cudaEventSynchronize(event);
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t /*handle*/) {
  return cudaEventCreateWithFlags(event, cudaEventDisableTiming);
}

}  // extern "C"
}  // namespace unfrag::sim_runtime
