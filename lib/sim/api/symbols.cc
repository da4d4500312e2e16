// How clients find functions (rules 62 to 64).
#include <cuda.h>
#include <dlfcn.h>

#include <string>

#include "lib/sim/machine/call.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
namespace unfrag::sim {
namespace {

void* OwnSymbol(const std::string& name) {
  static void* const library = [] {
    Dl_info info = {};
    dladdr(reinterpret_cast<void*>(&OwnSymbol), &info);
    return dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  }();
  return dlsym(library, name.c_str());
}

// The newest version of the function that is no newer than `version`.
void* FindVersion(const FunctionInfo& function, int version, bool per_thread) {
  const FunctionInfo::Version& first = function.versions[0];
  if (version < first.since && *first.suffix == '\0') return nullptr;
  std::string name = function.name;
  for (const FunctionInfo::Version& known : function.versions) {
    if (known.since != 0 && known.since <= version)
      name = function.name + std::string(known.suffix);
  }
  if (per_thread) {
    for (const char* suffix : {"_ptsz", "_ptds"}) {
      if (void* symbol = OwnSymbol(name + suffix)) return symbol;
    }
  }
  return OwnSymbol(name);
}

CUresult RefuseOldVersion(const char* name) {
  return LockedMachine(name)->ledger.Breach(
      62, "the bare symbol is an old version of the call; use the name with a version suffix",
      CUDA_ERROR_NOT_SUPPORTED);
}

}  // namespace

extern "C" CUresult cuGetProcAddress_v2(const char* name, void** address, int version,
                                        cuuint64_t flags, CUdriverProcAddressQueryResult* status) {
  if (name == nullptr || address == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *address = nullptr;
  if (version >
      static_cast<int>(LockedMachine("cuGetProcAddress")->ledger.settings.driver_version)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  auto result = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  if (const std::optional<size_t> index = FindFunction(name)) {
    const bool per_thread = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0;
    *address = FindVersion(kFunctions[*index], version, per_thread);
    result = *address != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS
                                 : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
  }
  if (status != nullptr) *status = result;
  return CUDA_SUCCESS;
}

// cuda.h renames these, so the assembler is given their names directly.
extern "C" CUresult OldGetProcAddress(const char* name, void** address, int version,
                                      cuuint64_t flags) asm("cuGetProcAddress");
CUresult OldGetProcAddress(const char* name, void** address, int version, cuuint64_t flags) {
  return cuGetProcAddress_v2(name, address, version, flags, nullptr);
}

// The real driver answers these with an older calling convention, and memory is corrupted.
#define UNFRAG_SIM_OLD_VERSION(name)           \
  extern "C" CUresult Old_##name() asm(#name); \
  CUresult Old_##name() { return RefuseOldVersion(#name); }

UNFRAG_SIM_OLD_VERSION(cuCtxPopCurrent)
UNFRAG_SIM_OLD_VERSION(cuCtxPushCurrent)
UNFRAG_SIM_OLD_VERSION(cuDevicePrimaryCtxRelease)
UNFRAG_SIM_OLD_VERSION(cuDeviceTotalMem)
UNFRAG_SIM_OLD_VERSION(cuEventDestroy)
UNFRAG_SIM_OLD_VERSION(cuMemAlloc)
UNFRAG_SIM_OLD_VERSION(cuMemFree)
UNFRAG_SIM_OLD_VERSION(cuMemGetAddressRange)
UNFRAG_SIM_OLD_VERSION(cuMemGetInfo)
UNFRAG_SIM_OLD_VERSION(cuStreamDestroy)
UNFRAG_SIM_OLD_VERSION(cuStreamGetCaptureInfo)

}  // namespace unfrag::sim
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
