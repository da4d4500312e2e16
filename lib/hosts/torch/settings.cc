#include "settings.h"

#include <c10/core/AllocatorConfig.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <utility>

namespace unfrag::torch_adapter {
namespace {

using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;

bool IsSwitchedOn(const char* variable) {
  constexpr std::array kOff = {"", "0", "n", "no", "f", "false"};
  const char* value = std::getenv(variable);
  return value != nullptr && std::none_of(kOff.begin(), kOff.end(), [&](const char* off) {
           return strcasecmp(value, off) == 0;
         });
}

}  // namespace

void RefuseConflictingSettings() {
  constexpr const char* kRegisters = "it registers pages that unfrag moves";
  constexpr std::pair<const char*, const char*> kConflicts[] = {
      {"PYTORCH_NO_CUDA_MEMORY_CACHING", "it asks for no allocator at all"},
      {"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", kRegisters},
      {"NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", kRegisters},
  };
  for (const auto& [variable, reason] : kConflicts) {
    TORCH_CHECK(!IsSwitchedOn(variable), "unfrag cannot work with ", variable, ": ", reason);
  }
}

void KeepNcclFromRegisteringGraphs() { setenv("NCCL_GRAPH_REGISTER", "0", /*replace=*/0); }

void ExpandableSegments::Watch() {
  auto& hook = Config::getConfigParserHook();
  hook = [pytorchs = hook](const std::string& settings) {
    if (pytorchs) pytorchs(settings);
    if (settings.find("expandable_segments") == std::string::npos) return;
    switched_off_ = !Config::use_expandable_segments();
  };
}

void ExpandableSegments::Declare() {
  if (switched_off() || Config::use_expandable_segments()) return;
  // Some of the settings that the text leaves out would be reset.
  const std::string others = Config::last_allocator_settings();
  const char* comma = others.empty() || others.ends_with(',') ? "" : ",";
  Config::instance().parseArgs(others + comma + "expandable_segments:True");
}

bool AllDevicesAreSupported(int device_count) {
  const auto get_attribute = UNFRAG_DRIVER_FUNCTION(cuDeviceGetAttribute);
  for (CUdevice device = 0; device < device_count; ++device) {
    int supported = 0;
    get_attribute(&supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device);
    if (supported == 0) return false;
  }
  // Some virtual machines advertise it, and then refuse.
  constexpr size_t kProbeBytes = size_t{1} << 30;
  CUdeviceptr range = 0;
  const CUresult result = UNFRAG_DRIVER_FUNCTION(cuMemAddressReserve)(&range, kProbeBytes, 0, 0, 0);
  if (result == CUDA_SUCCESS) UNFRAG_DRIVER_FUNCTION(cuMemAddressFree)(range, kProbeBytes);
  return result != CUDA_ERROR_NOT_SUPPORTED;
}

}  // namespace unfrag::torch_adapter
