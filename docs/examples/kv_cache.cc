// A KV cache that grows with the sequence, at one address and with no copy.

#include "example.h"

int main() {
  constexpr size_t kTokenBytes = 128 << 10;
  constexpr size_t kLongestSequence = 128 << 10;
  constexpr size_t kTokens = 1000;

  UseDevice(0);
  auto allocator = Check(unfrag::Allocator::Create({.budget_bytes = 256 * kMiB}));
  // 16 GiB of addresses, and no memory yet.
  auto cache =
      Check(unfrag::GrowableBuffer::Create(*allocator, kLongestSequence * kTokenBytes, "kv cache"));
  void* const keys = cache->data();  // Kernels and captured graphs may keep this pointer.

  for (size_t token = 0; token < kTokens; ++token) {
    void* activations = Check(allocator->Allocate((token % 64 + 1) * kMiB));
    Check(cache->Resize((token + 1) * kTokenBytes));
    Fill(keys, token * kTokenBytes, kTokenBytes, token % 251);
    Check(allocator->Free(activations));
  }
  PrintHeld("after 1000 tokens:", *allocator);
  for (size_t token = 0; token < kTokens; ++token) {
    Expect(ByteAt(keys, token * kTokenBytes) == static_cast<int>(token % 251), "a token was lost");
  }

  // The request has ended: its chunks serve anything else.
  Check(cache->Resize(0));
  Check(allocator->Free(Check(allocator->Allocate(200 * kMiB))));
}
