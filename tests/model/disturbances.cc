// What happens to the allocator in the middle of a call: driver faults, another process that takes
// memory, and another thread that frees.

#include <algorithm>
#include <string_view>

#include "tests/model/runner.h"
#include "unfrag/sim.h"

namespace unfrag::model {
namespace {

constexpr uint64_t kPassingFault = 3;  // Calls in a row.
constexpr uint64_t kLastingFault = 1000;

// The calls that take or give back something that could leak.
constexpr std::array<const char*, 8> kResourceCalls = {
    "cuMemCreate",         "cuMemMap",         "cuMemSetAccess", "cuMemUnmap", "cuMemRelease",
    "cuMemAddressReserve", "cuMemAddressFree", "cuEventDestroy"};

// The calls that a miss makes while a free could run.
bool LeavesRoomForCompany(std::string_view function) {
  return function.starts_with("cuMem") || function == "cuEventSynchronize";
}

}  // namespace

absl::Status Runner::Call(absl::FunctionRef<absl::Status()> call) {
  unfrag_sim_resume();
  absl::Status status = call();
  unfrag_sim_pause();
  if (MetFault()) {
    failures_met_ = unfrag_sim_counter("failures");
    disturbed_ = true;
    unfrag_sim_clear_failures();
    armed_failures_ = 0;
  }
  tally_.disturbed_calls += disturbed_ ? 1 : 0;
  return status;
}

absl::Status Runner::CallInCompany(absl::FunctionRef<absl::Status()> call) {
  in_company_ = true;
  absl::Status status = Call(call);
  in_company_ = false;
  return status;
}

bool Runner::MetFault() const {
  return armed_failures_ > 0 && unfrag_sim_counter("failures") != failures_met_;
}

void Runner::CalmLastingFaults() {
  if (armed_failures_ > kPassingFault) Calm();
}

void Runner::Calm() {
  unfrag_sim_clear_failures();
  armed_failures_ = 0;
  meanwhile_.reset();
}

// Two may be armed at once, so that the way back from one can meet the other.
void Runner::Arm(const char* function, uint64_t nth, uint64_t count, uint64_t variant) {
  if (armed_failures_ % kLastingFault > kPassingFault) Calm();
  armed_failures_ += count;
  unfrag_sim_fail(function, nth + 1, count,
                  variant % 2 == 0 ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_OUT_OF_MEMORY,
                  variant / 2 % 2 == 0 ? 0 : UNFRAG_SIM_PARTIAL);
}

bool Runner::FailCall(const Operation& op) {
  Arm(nullptr, op.nth, 1 + op.value / 4 % kPassingFault, op.value);
  return true;
}

bool Runner::FailResource(const Operation& op) {
  const uint64_t variant = op.value / kResourceCalls.size();
  Arm(kResourceCalls[op.value % kResourceCalls.size()], op.nth,
      variant / 4 % 2 == 0 ? 1 : kLastingFault, variant);
  return true;
}

bool Runner::TakeMemory(const Operation& op) {
  taken_bytes_ = std::min(op.bytes, taken_bytes_ + device_.FreeBytes());
  unfrag_sim_configure(absl::StrCat("taken=", taken_bytes_).c_str());
  return true;
}

bool Runner::TakeMeanwhile(const Operation& op) {
  meanwhile_ = op;
  meanwhile_->kind = Operation::kTakeMemory;
  return true;
}

bool Runner::FreeMeanwhile(const Operation& op) {
  meanwhile_ = op;
  meanwhile_->kind = Operation::kFreeElsewhere;
  return true;
}

void Runner::BeforeDriverCall(const char* function) {
  if (!in_company_ || !meanwhile_ || !LeavesRoomForCompany(function)) return;
  if (meanwhile_->nth-- > 0) return;
  const Operation op = *std::exchange(meanwhile_, std::nullopt);
  disturbed_ = true;
  unfrag_sim_pause();
  Dispatch(op);
  unfrag_sim_resume();
}

}  // namespace unfrag::model
