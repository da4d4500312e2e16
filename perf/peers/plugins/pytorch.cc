// PyTorch's caching allocator, from its own libc10_cuda.so, and unfrag's adapter in its place.

#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/PeerToPeerAccess.h>
#include <c10/util/Logging.h>
#include <dlfcn.h>
#include <torch/headeronly/version.h>

#include "perf/peers/peer.h"

// libtorch_cuda calls this when it is loaded. No header declares it.
namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*func)(DeviceIndex));
}

namespace unfrag::tool {
namespace {

using c10::cuda::CUDACachingAllocator::CUDAAllocator;

CUDAAllocator& ConfigureStock(const char* settings) {
  FLAGS_caffe2_log_level = c10::GLOG_ERROR;  // Newer releases warn each time that memory is short.
  c10::CachingAllocator::setAllocatorSettings(settings);
  CUDAAllocator& stock = *c10::cuda::CUDACachingAllocator::get();
  TORCH_CHECK(stock.name() == "native", "the environment chose another PyTorch backend");
  return stock;
}

CUDAAllocator& InstallAdapter(const char* path) {
  // The adapter expects it to be loaded, as it is in any PyTorch program.
  TORCH_CHECK(dlopen("libtorch_cpu.so", RTLD_LAZY) != nullptr, dlerror());
  void* adapter = dlopen(path, RTLD_LAZY);
  void* install = adapter != nullptr ? dlsym(adapter, "unfrag_torch_install") : nullptr;
  TORCH_CHECK(install != nullptr, dlerror());
  const char* error = reinterpret_cast<const char* (*)()>(install)();
  TORCH_CHECK(error == nullptr, error);
  return *c10::cuda::CUDACachingAllocator::get();
}

// Uses the cheapest entry points, which build no DataPtr and look up no current stream.
class PytorchPeer : public Peer {
 public:
  PytorchPeer(int device, CUDAAllocator& allocator)
      : device_(static_cast<c10::DeviceIndex>(device)), allocator_(allocator) {
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    c10::cuda::set_device(device_);
    allocator_.init(device + 1);
    c10::cuda::detail::init_p2p_access_cache(device + 1);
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

  void Trim() override { allocator_.emptyCache(); }

  std::string Version() const override { return TORCH_VERSION; }

 protected:
  c10::DeviceIndex device_;
  CUDAAllocator& allocator_;
};

// Allocates as a tensor does, and so always on the current stream.
class TensorPeer final : public PytorchPeer {
 public:
  using PytorchPeer::PytorchPeer;

  void* Allocate(size_t bytes, CUstream) override {
    return allocator_.allocate(bytes).release_context();
  }
};

}  // namespace

extern "C" {

Peer* unfrag_make_peer(int device, const char* settings) {
  return new PytorchPeer(device, ConfigureStock(settings));
}

Peer* unfrag_make_tensor_peer(int device, const char* settings) {
  return new TensorPeer(device, ConfigureStock(settings));
}

Peer* unfrag_make_adapter_peer(int device, const char* path) {
  return new TensorPeer(device, InstallAdapter(path));
}

}  // extern "C"
}  // namespace unfrag::tool
