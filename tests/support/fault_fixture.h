#ifndef UNFRAG_TESTS_SUPPORT_FAULT_FIXTURE_H_
#define UNFRAG_TESTS_SUPPORT_FAULT_FIXTURE_H_

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "tests/support/device_fixture.h"

namespace unfrag::test {

// What happens at the chosen driver call.
enum class Fault {
  kOneCall,      // It fails, part-way through its range if it has one.
  kThreeCalls,   // So do the next two, whatever they are.
  kNoRollback,   // It fails, and nothing can be unmapped or released until the operation returns.
  kOutOfMemory,  // It fails with the one error that the allocator works around.
  kMemoryTaken,  // Just before it, another process takes all the free memory.
};
inline constexpr Fault kEveryFault[] = {Fault::kOneCall, Fault::kThreeCalls, Fault::kNoRollback,
                                        Fault::kOutOfMemory, Fault::kMemoryTaken};
// Also names the instances of a test.
void PrintTo(Fault fault, std::ostream* out);

class FaultTest : public DeviceTest, public testing::WithParamInterface<Fault> {
 protected:
  // Runs `workload` once for each driver call that its steps make, with the fault at that call.
  // Each run has the checks of DeviceTest.
  void Sweep(const std::function<void()>& workload);

  // Runs one operation, which returns a Status or a StatusOr. If that fails, the error must name
  // the cause, the statistics must be as before, and a second try must succeed.
  template <typename Operation>
  auto Step(Operation operation, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    const Stats before = BeginStep();
    auto result = operation();
    EndStep(StatusOf(result), before, file, line);
    if (!result.ok()) result = operation();
    return Must(std::move(result), file, line);
  }
  // Keep and Drop as steps.
  void* KeepStep(uint64_t bytes, Stream stream, const AllocateOptions& options = {});
  void DropStep(void* block);
  // For an evictor: a block that it frees in a step is gone even if the step then fails.
  void NoteEviction(uint64_t bytes) { evicted_.push_back(bytes); }

 private:
  void BeforeDriverCall(std::string_view function);
  Stats BeginStep();
  void EndStep(const absl::Status& status, const Stats& before, const char* file, int line);

  bool in_step_ = false;
  int calls_until_fault_ = 0;
  std::string struck_;  // The function that the fault hit in this step.
  int failed_steps_ = 0;
  std::vector<uint64_t> evicted_;  // In this step.
};

}  // namespace unfrag::test

#endif  // UNFRAG_TESTS_SUPPORT_FAULT_FIXTURE_H_
