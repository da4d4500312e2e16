// A buffer to register with NCCL or a network card, in place of ncclMemAlloc.

#include "example.h"

int main() {
  constexpr size_t kBytes = 100 * kMiB;

  UseDevice(0);
  auto allocator = Check(unfrag::Allocator::Create());
  void* bucket = Check(unfrag::AllocateDedicated(*allocator, kBytes, nullptr, "gradient bucket"));

  // ncclCommRegister(comm, bucket, kBytes, &registration) goes here. It counts on one mapping, and
  // so one physical handle, that covers the whole buffer:
  CUdeviceptr base = 0;
  size_t mapped = 0;
  Check(cuMemGetAddressRange(&base, &mapped, Address(bucket) + kBytes - 1));
  Expect(base == Address(bucket) && mapped >= kBytes, "the block has several handles");
  PrintHeld("in one handle:", *allocator);

  // ncclCommDeregister(comm, registration) comes before the free.
  Check(allocator->Free(bucket));
}
