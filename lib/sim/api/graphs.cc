// The driver API for stream capture, graphs and user objects.
#include "lib/sim/work/graphs.h"

#include <cuda.h>

#include <algorithm>

#include "lib/sim/api/versions.h"
#include "lib/sim/machine/call.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
namespace unfrag::sim {
namespace {

CUresult DescribeCapture(Function function, CUstream handle, CUstreamCaptureStatus* status,
                         cuuint64_t* id = nullptr, CUgraph* graph = nullptr,
                         const CUgraphNode** dependencies = nullptr,
                         size_t* dependency_count = nullptr) {
  return CallOnStream(function, handle, [&](Machine& machine, Stream& stream) {
    if (machine.captures.BlocksLegacy(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    const Capture* capture = stream.capture;
    if (capture == nullptr) return Store(status, CU_STREAM_CAPTURE_STATUS_NONE);
    if (capture->invalidated) return Store(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    if (id != nullptr) *id = capture->id;
    if (graph != nullptr) *graph = capture->graph_handle;
    const Capture::Nodes& nodes = capture->lanes[stream.lane].dependencies;
    if (dependencies != nullptr) *dependencies = nodes.data();
    if (dependency_count != nullptr) *dependency_count = nodes.size();
    return Store(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  });
}

template <typename Handle, typename Object>
CUresult FindOrReport(Machine& machine, const Registry<Handle, Object>& registry, Handle handle,
                      Object*& object) {
  object = registry.Find(handle);
  if (object != nullptr) return CUDA_SUCCESS;
  return machine.ledger.Breach(57, "the graph or user object is destroyed or never existed");
}

template <typename Body>
CUresult CallOnGraph(Function function, CUgraph handle, Body body) {
  return Call(function, [&](Machine& machine) {
    Graph* graph = nullptr;
    UNFRAG_SIM_TRY(FindOrReport(machine, machine.graphs.graphs, handle, graph));
    return body(machine, *graph);
  });
}

CUresult DropReferences(Machine& machine, CUuserObject handle, unsigned count) {
  Graphs::ClientReferences* references = nullptr;
  UNFRAG_SIM_TRY(FindOrReport(machine, machine.graphs.objects, handle, references));
  if (count == 0 || count > references->count) {
    return machine.ledger.Breach(57, "the caller does not hold that many references");
  }
  references->count -= count;
  if (references->count == 0) machine.graphs.objects.Remove(handle);
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return Call("cuThreadExchangeStreamCaptureMode", [&](Machine&) {
    if (mode == nullptr || *mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
    std::swap(*mode, ThisThread().capture_mode);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
  return CallOnStream("cuStreamBeginCapture", handle, [&](Machine& machine, Stream& stream) {
    return machine.captures.Begin(stream, mode);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return CallOnStream("cuStreamEndCapture", handle, [&](Machine& machine, Stream& stream) {
    return graph == nullptr ? CUDA_ERROR_INVALID_VALUE : machine.captures.End(stream, *graph);
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return DescribeCapture("cuStreamIsCapturing", handle, status);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** dependencies,
                                   size_t* dependency_count) {
  if (dependencies != nullptr) *dependencies = nullptr;
  if (dependency_count != nullptr) *dependency_count = 0;
  return DescribeCapture("cuStreamGetCaptureInfo", stream, status, id, graph, dependencies,
                         dependency_count);
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** dependencies,
                                   const CUgraphEdgeData_st** edges, size_t* dependency_count) {
  if (edges != nullptr) *edges = nullptr;
  return cuStreamGetCaptureInfo_v2(stream, status, id, graph, dependencies, dependency_count);
}

// Nodes are modelled only while their capture runs, and every edge is a plain one.
CUresult cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode* nodes,
                                       CUgraphEdgeData_st* edges, size_t* count) {
  return Call("cuGraphNodeGetDependencies", [&](Machine& machine) {
    const Capture::Nodes* known = machine.captures.DependenciesOf(node);
    if (known == nullptr || count == nullptr) return CUDA_ERROR_INVALID_VALUE;
    if (edges != nullptr) return CUDA_ERROR_NOT_SUPPORTED;
    *count = nodes == nullptr ? known->size() : std::min(*count, known->size());
    if (nodes != nullptr) std::copy_n(known->begin(), *count, nodes);
    return CUDA_SUCCESS;
  });
}

// cuda.h renames it, so the assembler is given its name directly.
CUresult OldGetDependencies(CUgraphNode node, CUgraphNode* nodes,
                            size_t* count) asm("cuGraphNodeGetDependencies");
CUresult OldGetDependencies(CUgraphNode node, CUgraphNode* nodes, size_t* count) {
  return cuGraphNodeGetDependencies_v2(node, nodes, nullptr, count);
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
  return CallOnGraph("cuGraphGetNodes", handle, [&](Machine&, Graph& graph) {
    if (nodes != nullptr) return CUDA_ERROR_NOT_SUPPORTED;
    return Store(count, std::count_if(graph.steps.begin(), graph.steps.end(),
                                      [](const Graph::Step& step) { return step.IsNode(); }));
  });
}

CUresult cuGraphClone(CUgraph* clone, CUgraph original) {
  return CallOnGraph("cuGraphClone", original, [&](Machine& machine, Graph& graph) {
    if (graph.capturing) return CUDA_ERROR_ILLEGAL_STATE;
    UNFRAG_SIM_TRY(Store(clone, NewHandle<CUgraph>()));
    machine.graphs.graphs.Add(*clone, graph);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphDestroy(CUgraph handle) {
  return CallOnGraph("cuGraphDestroy", handle, [&](Machine& machine, Graph& graph) {
    if (graph.capturing) return CUDA_ERROR_ILLEGAL_STATE;
    machine.graphs.graphs.Remove(handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph handle,
                                     unsigned long long /*flags*/) {
  return CallOnGraph("cuGraphInstantiateWithFlags", handle, [&](Machine& machine, Graph& graph) {
    if (graph.capturing) return CUDA_ERROR_ILLEGAL_STATE;
    UNFRAG_SIM_TRY(machine.captures.CheckUnsafeCall());
    UNFRAG_SIM_TRY(Store(executable, NewHandle<CUgraphExec>()));
    machine.graphs.executables.Add(*executable, {std::make_shared<const Graph>(graph)});
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream on) {
  return CallOnStream("cuGraphLaunch", on, [&](Machine& machine, Stream& stream) {
    Executable* executable = nullptr;
    UNFRAG_SIM_TRY(FindOrReport(machine, machine.graphs.executables, handle, executable));
    return machine.dispatcher.Launch(stream, *executable);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return Call("cuGraphExecDestroy", [&](Machine& machine) {
    Executable* executable = nullptr;
    UNFRAG_SIM_TRY(FindOrReport(machine, machine.graphs.executables, handle, executable));
    for (const auto& object : executable->graph->objects) object->Outlast(executable->last_launch);
    for (Timeline* lane : executable->side_lanes) machine.scheduler.Close(*lane);
    machine.graphs.executables.Remove(handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuUserObjectCreate(CUuserObject* handle, void* argument, CUhostFn destroy, unsigned count,
                            unsigned flags) {
  return Call("cuUserObjectCreate", [&](Machine& machine) {
    if (destroy == nullptr || count == 0 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    UNFRAG_SIM_TRY(Store(handle, NewHandle<CUuserObject>()));
    auto object = std::make_shared<UserObject>(Destructor{destroy, argument},
                                               machine.process.due_destructors);
    machine.graphs.objects.Add(*handle, {std::move(object), count});
    return CUDA_SUCCESS;
  });
}

CUresult cuUserObjectRetain(CUuserObject handle, unsigned count) {
  return Call("cuUserObjectRetain", [&](Machine& machine) {
    Graphs::ClientReferences* references = nullptr;
    UNFRAG_SIM_TRY(FindOrReport(machine, machine.graphs.objects, handle, references));
    references->count += count;
    return CUDA_SUCCESS;
  });
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned count) {
  return Call("cuUserObjectRelease",
              [&](Machine& machine) { return DropReferences(machine, handle, count); });
}

CUresult cuGraphRetainUserObject(CUgraph handle, CUuserObject object, unsigned count,
                                 unsigned flags) {
  return CallOnGraph("cuGraphRetainUserObject", handle, [&](Machine& machine, Graph& graph) {
    if (count == 0 || flags > CU_GRAPH_USER_OBJECT_MOVE) return CUDA_ERROR_INVALID_VALUE;
    Graphs::ClientReferences* references = nullptr;
    UNFRAG_SIM_TRY(FindOrReport(machine, machine.graphs.objects, object, references));
    std::shared_ptr<UserObject> reference = references->object;
    if (flags == CU_GRAPH_USER_OBJECT_MOVE) UNFRAG_SIM_TRY(DropReferences(machine, object, count));
    graph.objects.push_back(std::move(reference));
    return CUDA_SUCCESS;
  });
}

}  // extern "C"
}  // namespace unfrag::sim
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
