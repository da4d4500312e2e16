// Entry points that the driver exports but that some supported versions of cuda.h do not declare.
#ifndef UNFRAG_LIB_SIM_API_VERSIONS_H_
#define UNFRAG_LIB_SIM_API_VERSIONS_H_

#include <cuda.h>

struct CUgraphEdgeData_st;
struct CUgreenCtx_st;

// NOLINTBEGIN(readability-redundant-declaration)
extern "C" {
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** dependencies,
                                   size_t* dependency_count);
CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** dependencies,
                                   const CUgraphEdgeData_st** edges, size_t* dependency_count);
CUresult cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode* nodes,
                                       CUgraphEdgeData_st* edges, size_t* count);
CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx_st** green);
CUresult cuCtxRecordEvent(CUcontext context, CUevent handle);
CUresult cuStreamGetDevice(CUstream handle, CUdevice* device);
}
// NOLINTEND(readability-redundant-declaration)

namespace unfrag::sim {

// What a stream argument means to a _ptsz symbol (rule 49).
inline CUstream PerThread(CUstream stream) {
  return stream == nullptr ? CU_STREAM_PER_THREAD : stream;
}

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_API_VERSIONS_H_
