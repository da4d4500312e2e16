// Device 1 reads and writes blocks of device 0. Needs two GPUs that can reach each other.

#include "example.h"

int main() {
  constexpr size_t kBytes = 64 * kMiB;

  auto allocator = Check(unfrag::Allocator::Create({.device = 0}));
  void* earlier = Check(allocator->AllocateSync(kBytes));
  // cudaDeviceEnablePeerAccess does not apply to this kind of memory.
  Check(allocator->EnablePeerAccess(1));
  void* later = Check(allocator->AllocateSync(kBytes));

  UseDevice(1);
  for (void* block : {earlier, later}) {
    Fill(block, 0, kBytes, 7);
    Expect(ByteAt(block, kBytes - 1) == 7, "the peer's write was lost");
  }
  std::puts("device 1 wrote to both blocks of device 0");
}
