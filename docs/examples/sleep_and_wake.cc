// Two models take turns in memory that holds only one.

#include "example.h"

int main() {
  constexpr size_t kModelBytes = 96 * kMiB;

  UseDevice(0);
  auto allocator = Check(unfrag::Allocator::Create({.budget_bytes = 128 * kMiB}));
  const unfrag::PoolId first = Check(allocator->CreatePool("first model"));
  void* weights = Check(allocator->Allocate(kModelBytes, nullptr, {.pool = first}));
  Fill(weights, 0, kModelBytes, 1);
  PrintHeld("first model:", *allocator);

  Check(unfrag::Sleep(*allocator, first, unfrag::Contents::kKeep));
  PrintHeld("asleep:", *allocator);

  void* second = Check(allocator->Allocate(kModelBytes));
  Fill(second, 0, kModelBytes, 2);
  // A wake that does not fit changes nothing, and can be tried again.
  Expect(absl::IsResourceExhausted(unfrag::Wake(*allocator, first)), "both models fitted");
  Check(allocator->Free(second));

  Check(unfrag::Wake(*allocator, first));
  PrintHeld("awake:", *allocator);
  Expect(ByteAt(weights, kModelBytes - 1) == 1, "the weights were lost");
}
