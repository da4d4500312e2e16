#ifndef UNFRAG_TESTS_SUPPORT_PATTERNS_H_
#define UNFRAG_TESTS_SUPPORT_PATTERNS_H_

#include <cstdint>
#include <map>
#include <vector>

#include "tests/support/test_gpu.h"

namespace unfrag::test {

// Writes a pattern of its own over each block and reads it back, all as queued work: nothing here
// waits unless it says so. A pattern is stripes of different words, so it also shows pages that
// have changed places. One thread at a time.
class Patterns {
 public:
  Patterns();

  // Returns the pattern's seed.
  uint32_t Write(void* block, uint64_t bytes, Stream stream);
  // Takes it that `block` holds the pattern that another address or process was given.
  void Expect(const void* block, uint64_t bytes, uint32_t seed);
  // Queues a read, to be compared later.
  void Read(const void* block, Stream stream);
  void Forget(const void* block) { blocks_.erase(block); }

  // Compares what the reads so far have found. They must have ended.
  void Compare();
  // Waits for the device, reads every block that is not forgotten, and compares.
  void Verify();

 private:
  struct Pattern {
    uint64_t bytes = 0;
    uint32_t seed = 0;
  };
  struct Probe {
    const void* address = nullptr;
    uint32_t expected = 0;
  };

  std::map<const void*, Pattern> blocks_;
  std::vector<Probe> probes_;
  tool::Gpu::Owned<void> found_;  // A word for each probe.
};

// One word of device memory, after waiting for the device.
uint32_t WordAt(const void* address);

}  // namespace unfrag::test

#endif  // UNFRAG_TESTS_SUPPORT_PATTERNS_H_
