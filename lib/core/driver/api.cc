#include "lib/core/driver/api.h"

#include <dlfcn.h>

#include "absl/strings/str_format.h"
#include "lib/core/base/status.h"

namespace unfrag::internal {
namespace {

constexpr int kOldestDriver = 12000;
constexpr int kEdgeDataDriver = 12030;
constexpr int kContextEventDriver = 12050;

template <typename Function>
absl::Status Bind(void* library, const std::string& path, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function != nullptr) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(path, " is no usable CUDA driver: it lacks ", name));
}

absl::StatusCode CodeOf(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return absl::StatusCode::kResourceExhausted;
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_NOT_INITIALIZED:
    case CUDA_ERROR_NO_DEVICE:
      return absl::StatusCode::kUnavailable;
    case CUDA_ERROR_NOT_SUPPORTED:
      return absl::StatusCode::kUnimplemented;
    default:
      return absl::StatusCode::kInternal;
  }
}

// The allocator starts the driver before anything else, so this error means rule 45.
const char* HintFor(CUresult result) {
  return result == CUDA_ERROR_NOT_INITIALIZED ? "; was this process forked after using CUDA?" : "";
}

}  // namespace

absl::StatusOr<Api> Api::Load(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot load the CUDA driver (", dlerror(),
                     "): is an NVIDIA driver installed? To try unfrag with no GPU, use its "
                     "simulator: set UNFRAG_DRIVER to the path of libunfrag_sim.so"));
  }
  decltype(&::cuDriverGetVersion) get_version = nullptr;
  UNFRAG_TRY(Bind(library, path, "cuDriverGetVersion", get_version));
  int version = 0;
  if (const CUresult result = get_version(&version); result != CUDA_SUCCESS) {
    return absl::UnavailableError(absl::StrFormat("cuDriverGetVersion failed with error %d in %s%s",
                                                  result, path, HintFor(result)));
  }
  if (version < kOldestDriver) {
    return absl::UnavailableError(
        absl::StrFormat("the CUDA driver is version %d.%d; unfrag needs 12.0 or newer",
                        version / 1000, version % 1000 / 10));
  }

  Api api;
#define UNFRAG_BIND(name) UNFRAG_TRY(Bind(library, path, #name, api.name));
  UNFRAG_DRIVER_FUNCTIONS(UNFRAG_BIND)
  if (version >= kEdgeDataDriver) {
    UNFRAG_BIND(cuStreamGetCaptureInfo_v3)
    UNFRAG_TRY(Bind(library, path, "cuGraphNodeGetDependencies_v2", api.node_dependencies_v2));
  } else {
    UNFRAG_BIND(cuStreamGetCaptureInfo_v2)
    UNFRAG_TRY(Bind(library, path, "cuGraphNodeGetDependencies", api.node_dependencies_v1));
  }
  if (version >= kContextEventDriver) {
    UNFRAG_BIND(cuCtxRecordEvent)
  }
#undef UNFRAG_BIND
  Bind(library, path, "unfrag_sim_counter", api.unfrag_sim_counter).IgnoreError();
  return api;
}

absl::Status Api::Error(const char* call, CUresult result) const {
  const char* name = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS || name == nullptr) name = "error";
  return {CodeOf(result),
          absl::StrFormat("%s failed: %s (%d)%s", call, name, result, HintFor(result))};
}

}  // namespace unfrag::internal
