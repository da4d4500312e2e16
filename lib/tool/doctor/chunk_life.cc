#include "lib/tool/doctor/chunk_life.h"

namespace unfrag::tool {

CUmemAllocationProp AllocatorProperties(const Gpu& gpu) {
  const Rig device(gpu);
  const int exports =
      device.Attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
  const int has_rdma =
      device.Attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
  for (const bool exportable : {exports != 0, false}) {
    for (const bool rdma : {has_rdma != 0, false}) {
      CUmemAllocationProp properties = device.Properties();
      if (exportable) properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
      properties.allocFlags.gpuDirectRDMACapable = rdma ? 1 : 0;
      Rig trial(gpu);
      trial.MapAlone(trial.Create(trial.page(), properties), trial.page());
      if (trial.status().ok()) return properties;
    }
  }
  return device.Properties();
}

}  // namespace unfrag::tool
