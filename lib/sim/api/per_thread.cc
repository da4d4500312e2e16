// The symbols in which stream 0 means the per-thread default stream (rule 49).
#include <cuda.h>

#include "lib/sim/api/versions.h"

using unfrag::sim::PerThread;

#define UNFRAG_SIM_PER_THREAD(name, parameters, ...) \
  extern "C" CUresult name##_ptsz parameters { return name(__VA_ARGS__); }

UNFRAG_SIM_PER_THREAD(cuEventRecord, (CUevent event, CUstream on), event, PerThread(on))
UNFRAG_SIM_PER_THREAD(cuEventRecordWithFlags, (CUevent event, CUstream on, unsigned flags), event,
                      PerThread(on), flags)
UNFRAG_SIM_PER_THREAD(cuGraphLaunch, (CUgraphExec graph, CUstream on), graph, PerThread(on))
UNFRAG_SIM_PER_THREAD(cuLaunchHostFunc, (CUstream on, CUhostFn function, void* argument),
                      PerThread(on), function, argument)
UNFRAG_SIM_PER_THREAD(cuStreamBeginCapture_v2, (CUstream on, CUstreamCaptureMode mode),
                      PerThread(on), mode)
UNFRAG_SIM_PER_THREAD(cuStreamEndCapture, (CUstream on, CUgraph* graph), PerThread(on), graph)
UNFRAG_SIM_PER_THREAD(cuStreamGetCaptureInfo_v2,
                      (CUstream on, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                       const CUgraphNode** nodes, size_t* count),
                      PerThread(on), status, id, graph, nodes, count)
UNFRAG_SIM_PER_THREAD(cuStreamGetCaptureInfo_v3,
                      (CUstream on, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                       const CUgraphNode** nodes, const CUgraphEdgeData_st** edges, size_t* count),
                      PerThread(on), status, id, graph, nodes, edges, count)
UNFRAG_SIM_PER_THREAD(cuStreamGetCtx, (CUstream on, CUcontext* context), PerThread(on), context)
UNFRAG_SIM_PER_THREAD(cuStreamGetCtx_v2, (CUstream on, CUcontext* context, CUgreenCtx_st** green),
                      PerThread(on), context, green)
UNFRAG_SIM_PER_THREAD(cuStreamGetDevice, (CUstream on, CUdevice* device), PerThread(on), device)
UNFRAG_SIM_PER_THREAD(cuStreamGetFlags, (CUstream on, unsigned* flags), PerThread(on), flags)
UNFRAG_SIM_PER_THREAD(cuStreamGetId, (CUstream on, unsigned long long* id), PerThread(on), id)
UNFRAG_SIM_PER_THREAD(cuStreamGetPriority, (CUstream on, int* priority), PerThread(on), priority)
UNFRAG_SIM_PER_THREAD(cuStreamIsCapturing, (CUstream on, CUstreamCaptureStatus* status),
                      PerThread(on), status)
UNFRAG_SIM_PER_THREAD(cuStreamQuery, (CUstream on), PerThread(on))
UNFRAG_SIM_PER_THREAD(cuStreamSynchronize, (CUstream on), PerThread(on))
UNFRAG_SIM_PER_THREAD(cuStreamWaitEvent, (CUstream on, CUevent event, unsigned flags),
                      PerThread(on), event, flags)
