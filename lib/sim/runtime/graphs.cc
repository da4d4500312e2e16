// Stream capture and graphs. The two APIs number their modes and states alike.

#include "lib/sim/runtime/runtime.h"

namespace unfrag::sim_runtime {
extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return Forward(cuThreadExchangeStreamCaptureMode, reinterpret_cast<CUstreamCaptureMode*>(mode));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return Forward(cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  return Forward(cuStreamEndCapture, stream, pGraph);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* pCaptureStatus) {
  return Forward(cuStreamIsCapturing, stream,
                 reinterpret_cast<CUstreamCaptureStatus*>(pCaptureStatus));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus* captureStatus_out,
                                     unsigned long long* id_out, cudaGraph_t* graph_out,
                                     const cudaGraphNode_t** dependencies_out,
                                     const cudaGraphEdgeData** edgeData_out,
                                     size_t* numDependencies_out) {
  return Forward(cuStreamGetCaptureInfo, stream,
                 reinterpret_cast<CUstreamCaptureStatus*>(captureStatus_out),
                 reinterpret_cast<cuuint64_t*>(id_out), graph_out, dependencies_out,
                 reinterpret_cast<const CUgraphEdgeData**>(edgeData_out), numDependencies_out);
}

// The simulator keeps no nodes. PyTorch asks only so as to warn of an empty graph.
cudaError_t cudaGraphGetNodes(cudaGraph_t /*graph*/, cudaGraphNode_t* nodes, size_t* numNodes) {
  if (nodes != nullptr) return Report(CUDA_ERROR_NOT_SUPPORTED);
  *numNodes = 1;
  return cudaSuccess;
}

// The flags concern kinds of node that the simulator lacks.
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return Forward(cuGraphInstantiateWithFlags, pGraphExec, graph, 0ULL);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(pGraphExec, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return Forward(cuGraphLaunch, graphExec, stream);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return Forward(cuGraphDestroy, graph); }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  return Forward(cuGraphExecDestroy, graphExec);
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object_out, void* ptr, cudaHostFn_t destroy,
                                 unsigned initialRefcount, unsigned flags) {
  return Forward(cuUserObjectCreate, object_out, ptr, destroy, initialRefcount, flags);
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count) {
  return Forward(cuUserObjectRelease, object, count);
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count,
                                      unsigned flags) {
  return Forward(cuGraphRetainUserObject, graph, object, count, flags);
}

}  // extern "C"
}  // namespace unfrag::sim_runtime
