#ifndef UNFRAG_TESTS_SUPPORT_DEVICE_FIXTURE_H_
#define UNFRAG_TESTS_SUPPORT_DEVICE_FIXTURE_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/patterns.h"
#include "unfrag/allocator.h"

namespace unfrag::test {

// One allocator on a fresh device. However a test goes, it passes only if at its end every live
// block has its pattern, the audit passes, the allocator's count of memory is the driver's, nothing
// has leaked, and the simulator has seen no race or other breach.
//
// On the simulator, queued work is held until something waits for it. On a GPU, a test skips from
// its first use of Sim().
class DeviceTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // On a GPU, `capacity` is a budget. `options` are as for ParseOptions.
  void Start(uint64_t capacity, const std::string& options = "", const Options& base = {});
  // The checks above, without the leaks, and then the allocator's destructor.
  void Stop();
  // Ends one run and begins another, as if in a new test.
  void StartOver();

  Allocator& allocator() { return *allocator_; }
  Patterns& patterns() { return *patterns_; }
  Stats stats() const { return allocator_->GetStats(); }
  Usage usage() { return Must(allocator_->GetUsage()); }
  // By the driver's count where there is an exact one.
  uint64_t Physical() const;
  static void Finish() { Must(TestGpu().Synchronize()); }

  Stream NewRawStream();
  Stream NewAttachedStream();
  void DestroyStream(Stream stream);

  // Allocates a block and writes a pattern on its stream.
  void* Keep(uint64_t bytes, Stream stream = nullptr, const AllocateOptions& options = {},
             const char* file = __builtin_FILE(), int line = __builtin_LINE());
  // Reads the pattern on the block's stream, and frees it.
  void Drop(void* block);
  // Allocates `count` blocks and drops every other one. Returns the rest.
  std::vector<void*> Checkerboard(int count, uint64_t bytes, Stream stream = nullptr);

  // Announces a capture on an attached stream, and begins it in the strictest mode.
  void BeginCapture(Stream stream, PoolId pool);
  std::unique_ptr<Graph> EndCapture(Stream stream);

  std::unique_ptr<Allocator> allocator_;

 private:
  std::optional<Patterns> patterns_;
  std::vector<tool::Gpu::Owned<CUstream_st>> streams_;
};

// The simulator's counter, as sim.h names them.
inline uint64_t Count(const char* name) { return Sim().Counter(name); }
// The driver calls so far that manage memory or addresses.
uint64_t MemoryCalls();

}  // namespace unfrag::test

#endif  // UNFRAG_TESTS_SUPPORT_DEVICE_FIXTURE_H_
