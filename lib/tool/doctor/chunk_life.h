#ifndef UNFRAG_LIB_TOOL_DOCTOR_CHUNK_LIFE_H_
#define UNFRAG_LIB_TOOL_DOCTOR_CHUNK_LIFE_H_

#include <array>
#include <cstddef>

#include "lib/tool/doctor/rig.h"

namespace unfrag::tool {

// The calls that one chunk goes through, in order.
class ChunkLife {
 public:
  enum Call { kCreate, kMap, kGrant, kUnmap, kRelease };
  static constexpr std::array kCalls = {kCreate, kMap, kGrant, kUnmap, kRelease};
  static constexpr std::array kNames = {"cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemUnmap",
                                        "cuMemRelease"};

  ChunkLife(Rig& rig, CUdeviceptr address, size_t bytes, const CUmemAllocationProp& properties)
      : rig_(rig), address_(address), bytes_(bytes), properties_(properties) {}

  void Make(Call call) {
    switch (call) {
      case kCreate:
        handle_ = rig_.Create(bytes_, properties_);
        return;
      case kMap:
        return rig_.Map(address_, bytes_, handle_);
      case kGrant:
        return rig_.Grant(address_, bytes_);
      case kUnmap:
        return rig_.Unmap(address_, bytes_);
      case kRelease:
        return rig_.Release(handle_);
    }
  }

 private:
  Rig& rig_;
  CUdeviceptr address_;
  size_t bytes_;
  CUmemAllocationProp properties_;
  Rig::Handle handle_ = 0;
};

// What the allocator asks for in its chunks: exportable and RDMA-capable, as far as that works.
CUmemAllocationProp AllocatorProperties(const Gpu& gpu);

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_DOCTOR_CHUNK_LIFE_H_
