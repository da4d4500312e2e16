// PyTorch's caching allocator: its own libc10_cuda.so, through its cheapest entry points, which
// build no DataPtr and look up no current stream.

#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/headeronly/version.h>

#include "perf/peers/peer.h"

// libtorch_cuda calls this when it is loaded. No header declares it.
namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*func)(DeviceIndex));
}

namespace unfrag::perf {
namespace {

class PytorchPeer final : public Peer {
 public:
  PytorchPeer(int device, const char* settings)
      : device_(static_cast<c10::DeviceIndex>(device)),
        allocator_(*c10::cuda::CUDACachingAllocator::get()) {
    TORCH_CHECK(allocator_.name() == "native", "the environment chose another PyTorch backend");
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    c10::CachingAllocator::setAllocatorSettings(settings);
    c10::cuda::set_device(device_);
    allocator_.init(device + 1);
  }
  ~PytorchPeer() override { allocator_.emptyCache(); }

  void* Allocate(size_t bytes, CUstream stream) override {
    try {
      return allocator_.raw_alloc_with_stream(bytes, stream);
    } catch (const c10::OutOfMemoryError&) {
      return nullptr;
    }
  }

  void Free(void* block, size_t, CUstream) override { allocator_.raw_delete(block); }

  bool RecordUse(void* block, CUstream stream) override {
    // PyTorch ignores a pointer that does not carry its own deleter.
    c10::DataPtr pointer(block, block, allocator_.raw_deleter(), {c10::kCUDA, device_});
    allocator_.recordStream(pointer, c10::cuda::getStreamFromExternal(stream, device_));
    pointer.release_context();
    return true;
  }

  std::string Version() const override { return TORCH_VERSION; }

 private:
  c10::DeviceIndex device_;
  c10::cuda::CUDACachingAllocator::CUDAAllocator& allocator_;
};

}  // namespace
}  // namespace unfrag::perf

unfrag::perf::Peer* unfrag_make_peer(int device, const char* settings) {
  return new unfrag::perf::PytorchPeer(device, settings);
}
