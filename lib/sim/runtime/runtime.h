// A stand-in for the CUDA runtime over the simulated driver, because the real one cannot sit on it
// (rule 65). Preloaded, its unversioned symbols take the place of libcudart's. It forwards memory,
// streams, events and graphs to the simulator, and runs no kernel.

#ifndef UNFRAG_LIB_SIM_RUNTIME_RUNTIME_H_
#define UNFRAG_LIB_SIM_RUNTIME_RUNTIME_H_

#include <cuda.h>
#include <cuda_runtime_api.h>

namespace unfrag::sim_runtime {

// Keeps a failure for cudaGetLastError. The two APIs number their errors alike.
cudaError_t Report(CUresult result);

// The device's primary context, retained on first use.
CUresult PrimaryContext(int device, CUcontext* context);

// Makes the context of this thread's device current, if no earlier call has.
CUresult BindContext();

// Calls a driver function as the runtime would: with a context, keeping its error.
template <typename Function, typename... Arguments>
cudaError_t Forward(Function function, Arguments... arguments) {
  const CUresult bound = BindContext();
  return Report(bound == CUDA_SUCCESS ? static_cast<CUresult>(function(arguments...)) : bound);
}

// Queues work that keeps `stream` busy and touches no memory.
cudaError_t LaunchNothing(cudaStream_t stream);

}  // namespace unfrag::sim_runtime

#endif  // UNFRAG_LIB_SIM_RUNTIME_RUNTIME_H_
