// The cuBLAS and cuBLASLt calls that PyTorch makes for real-valued models. They compute nothing.
// Declared here without the headers, and without trailing parameters that go unused, as the C ABI
// allows.

#include <cstdint>

#include "lib/sim/runtime/runtime.h"

namespace unfrag::sim_runtime {
namespace {

using BlasStatus = int;
constexpr BlasStatus kBlasSuccess = 0;
constexpr BlasStatus kBlasExecutionFailed = 13;

struct BlasHandle {
  cudaStream_t stream = nullptr;
};

// cublasLtMatmulHeuristicResult_t.
struct BlasHeuristic {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  BlasStatus state;
  float waves;
  int reserved[4];
};

BlasStatus Multiply(cudaStream_t stream) {
  return LaunchNothing(stream) == cudaSuccess ? kBlasSuccess : kBlasExecutionFailed;
}

}  // namespace

#define UNFRAG_IGNORED(name) \
  BlasStatus name() { return kBlasSuccess; }

#define UNFRAG_PRODUCT(name) \
  BlasStatus name(BlasHandle* handle) { return Multiply(handle->stream); }

#define UNFRAG_DESCRIPTOR(name)                 \
  BlasStatus name##Create(void** descriptor) {  \
    *descriptor = descriptor; /* Never read. */ \
    return kBlasSuccess;                        \
  }                                             \
  UNFRAG_IGNORED(name##SetAttribute)            \
  UNFRAG_IGNORED(name##Destroy)

extern "C" {

BlasStatus cublasCreate_v2(BlasHandle** handle) {
  *handle = new BlasHandle;
  return kBlasSuccess;
}

BlasStatus cublasDestroy_v2(BlasHandle* handle) {
  delete handle;
  return kBlasSuccess;
}

BlasStatus cublasSetStream_v2(BlasHandle* handle, cudaStream_t stream) {
  handle->stream = stream;
  return kBlasSuccess;
}

BlasStatus cublasGetMathMode(BlasHandle* /*handle*/, int* mode) {
  *mode = 0;
  return kBlasSuccess;
}

BlasStatus cublasGetPointerMode_v2(BlasHandle* /*handle*/, int* mode) {
  *mode = 0;
  return kBlasSuccess;
}

UNFRAG_IGNORED(cublasSetMathMode)
UNFRAG_IGNORED(cublasSetPointerMode_v2)
UNFRAG_IGNORED(cublasSetSmCountTarget)
UNFRAG_IGNORED(cublasSetWorkspace_v2)

UNFRAG_PRODUCT(cublasDdot_v2)
UNFRAG_PRODUCT(cublasDgemm_v2)
UNFRAG_PRODUCT(cublasDgemmStridedBatched)
UNFRAG_PRODUCT(cublasDgemv_v2)
UNFRAG_PRODUCT(cublasDotEx)
UNFRAG_PRODUCT(cublasGemmEx)
UNFRAG_PRODUCT(cublasGemmStridedBatchedEx)
UNFRAG_PRODUCT(cublasSdot_v2)
UNFRAG_PRODUCT(cublasSgemm_v2)
UNFRAG_PRODUCT(cublasSgemmEx)
UNFRAG_PRODUCT(cublasSgemmStridedBatched)
UNFRAG_PRODUCT(cublasSgemv_v2)

UNFRAG_DESCRIPTOR(cublasLtMatmulDesc)
UNFRAG_DESCRIPTOR(cublasLtMatmulPreference)
UNFRAG_DESCRIPTOR(cublasLtMatrixLayout)

// The unnamed parameters are handles, descriptors and operands.
BlasStatus cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*,
                                          int /*wanted*/, BlasHeuristic* results, int* found) {
  *results = {};
  *found = 1;
  return kBlasSuccess;
}

BlasStatus cublasLtMatmul(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*,
                          void*, void*, void*, void*, size_t /*workspace_bytes*/,
                          cudaStream_t stream) {
  return Multiply(stream);
}

}  // extern "C"
}  // namespace unfrag::sim_runtime
