// A policy for a shared GPU: hold at most 64 MiB beyond what is live now.

#include "example.h"

class ThriftyPolicy : public unfrag::Policy {
 public:
  Decision Decide(const Figures& figures) noexcept override {
    const uint64_t mark = figures.live_bytes + figures.request_bytes + 64 * kMiB;
    return {.remap_above_bytes = mark, .wait_above_bytes = mark, .release_above_bytes = mark};
  }
};

int main() {
  auto allocator = Check(unfrag::Allocator::Create({.policy = std::make_shared<ThriftyPolicy>()}));
  void* blocks[16];
  for (void*& block : blocks) block = Check(allocator->Allocate(32 * kMiB));
  for (size_t i = 0; i < 16; i += 2) Check(allocator->Free(blocks[i]));

  // No hole fits this. The policy has the holes moved together, rather than new memory taken.
  Check(allocator->Allocate(256 * kMiB));
  PrintHeld("with 512 MiB live:", *allocator);
  Expect(allocator->GetStats().physical_bytes <= (512 + 64) * kMiB, "the policy was not followed");
}
