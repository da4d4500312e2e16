#include "tests/support/patterns.h"

#include <algorithm>
#include <atomic>

namespace unfrag::test {
namespace {

constexpr uint64_t kWordBytes = sizeof(uint32_t);
constexpr uint64_t kMostStripes = 16;
constexpr uint64_t kMostProbes = 16384;

// Visits each stripe's address, number of words and word.
template <typename Visit>
void ForEachStripe(const void* block, uint64_t bytes, uint32_t seed, Visit visit) {
  const uint64_t words = bytes / kWordBytes;
  const uint64_t stripe = std::max(2 * kMiB / kWordBytes, words / kMostStripes + 1);
  for (uint64_t first = 0; first < words; first += stripe) {
    visit(Offset(block, first * kWordBytes), std::min(stripe, words - first), seed++);
  }
}

}  // namespace

Patterns::Patterns() {
  const OwnCalls own;
  found_ = Must(TestGpu().AllocatePinned(kMostProbes * kWordBytes));
}

uint32_t Patterns::Write(void* block, uint64_t bytes, Stream stream) {
  static std::atomic<uint32_t> next_seed = 0x10000;
  const uint32_t seed = next_seed.fetch_add(kMostStripes, std::memory_order_relaxed);
  const OwnCalls own;
  ForEachStripe(block, bytes, seed, [&](void* stripe, uint64_t words, uint32_t word) {
    Must(TestGpu().FillWords(stripe, word, words, stream));
  });
  Expect(block, bytes, seed);
  return seed;
}

void Patterns::Expect(const void* block, uint64_t bytes, uint32_t seed) {
  blocks_[block] = {bytes, seed};
}

void Patterns::Read(const void* block, Stream stream) {
  const auto [bytes, seed] = blocks_.at(block);
  const OwnCalls own;
  ForEachStripe(block, bytes, seed, [&](void* stripe, uint64_t words, uint32_t word) {
    for (const void* address : {stripe, Offset(stripe, (words - 1) * kWordBytes)}) {
      if (probes_.size() == kMostProbes) Must(absl::OutOfRangeError("too many reads to compare"));
      void* target = Offset(found_.get(), probes_.size() * kWordBytes);
      Must(TestGpu().CopyToHost(target, address, kWordBytes, stream));
      probes_.push_back({address, word});
    }
  });
}

void Patterns::Compare() {
  const auto* found = static_cast<const uint32_t*>(found_.get());
  for (const Probe& probe : std::exchange(probes_, {})) {
    ASSERT_EQ(*found++, probe.expected) << "the pattern has changed at " << probe.address;
  }
}

void Patterns::Verify() {
  const auto wait_and_compare = [&] {
    Must(TestGpu().Synchronize());
    Compare();
  };
  wait_and_compare();
  for (const auto& [block, pattern] : blocks_) {
    if (probes_.size() > kMostProbes / 2) wait_and_compare();
    Read(block, nullptr);
  }
  wait_and_compare();
}

uint32_t WordAt(const void* address) {
  uint32_t word = 0;
  Must(TestGpu().Synchronize());
  MUST_CUDA(cuMemcpyDtoH, &word, AddressOf(address), sizeof(word));
  return word;
}

}  // namespace unfrag::test
