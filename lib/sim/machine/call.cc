#include "lib/sim/machine/call.h"

#include <pthread.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <thread>
#include <utility>

namespace unfrag::sim {

struct Process {
  Process() { StartMachine(); }

  void StartMachine() {
    machine = std::make_unique<Machine>(state);
    const char* const text = std::getenv("UNFRAG_SIM");
    const std::string error = machine->ledger.settings.Apply(text != nullptr ? text : "");
    if (error.empty()) return;
    // An unmodified program has no other way to learn why cuInit fails.
    std::fprintf(stderr, "UNFRAG_SIM: %s\n", error.c_str());
    machine->bad_environment = true;
  }

  ProcessState state;
  std::unique_ptr<Machine> machine;
  Process* before_fork = nullptr;
};

namespace {

void AfterForkInChild();

// Never destroyed: clients call the driver from static destructors.
Process*& ThisProcess() {
  static Process* process = [] {
    pthread_atfork(nullptr, nullptr, AfterForkInChild);
    return new Process;
  }();
  return process;
}

// The parent's machine may be locked and half-changed by a thread that the child lacks. Taking the
// lock before the fork instead could deadlock with a client's own fork handlers.
void AfterForkInChild() {
  Process* const parent = ThisProcess();
  if (!parent->state.initialized && parent->state.lock.try_lock()) {
    parent->state.lock.unlock();
    return;
  }
  Process* const child = ThisProcess() = new Process;
  child->before_fork = parent;
  child->state.forked = parent->state.initialized || parent->state.forked;
}

CUresult DriverState(const Machine& machine, FunctionInfo::Kind kind) {
  if (machine.shut_down) return CUDA_ERROR_DEINITIALIZED;
  if (machine.process.forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (kind == FunctionInfo::kStartUp) return CUDA_SUCCESS;
  if (!machine.process.initialized) return CUDA_ERROR_NOT_INITIALIZED;
  return kind == FunctionInfo::kQuery ? CUDA_SUCCESS : machine.ledger.fault;
}

void WaitIfMapping(Machine& machine, const FunctionInfo& function) {
  const VmmWaits needed =
      function.kind == FunctionInfo::kSynchronousMapping ? VmmWaits::kDocumented : VmmWaits::kAll;
  if (!function.IsMapping() || machine.ledger.settings.vmm_waits < needed) return;
  if (machine.scheduler.PendingWork() > 0) ++machine.ledger.totals.vmm_waits;
  machine.scheduler.BlockOnAll();
}

}  // namespace

LockedMachine::LockedMachine(const char* caller) : process_(*ThisProcess()) {
  ThisThread().function = caller;
  process_.state.lock.lock();
}

LockedMachine::~LockedMachine() {
  Machine& machine = **this;
  if (!machine.ledger.settings.lag && !ThisThread().in_callback) machine.scheduler.RunAll();
  std::vector<Destructor> due;
  std::erase_if(process_.state.due_destructors, [&](const Destructor& destructor) {
    if (destructor.calls_left <= 0) due.push_back(destructor);
    return destructor.calls_left <= 0;
  });
  for (const Destructor& destructor : due) {
    for (const Snapshot& launch : destructor.launches) machine.scheduler.Await(launch);
  }
  process_.state.lock.unlock();
  for (const Destructor& destructor : due) {
    RunAsCallback([&] { destructor.function(destructor.argument); });
  }
}

Machine& LockedMachine::operator*() const { return *process_.machine; }

void LockedMachine::Reset() {
  process_.StartMachine();
  for (Destructor& destructor : process_.state.due_destructors) destructor.launches.clear();
  HurryDestructors();
}

void LockedMachine::HurryDestructors() {
  for (Destructor& destructor : process_.state.due_destructors) destructor.calls_left = 0;
}

void LockedMachine::RunHookAndSleep(const FunctionInfo& function) {
  const Machine& machine = **this;
  const auto hook = machine.hook;
  void* const user = machine.hook_user;
  const std::chrono::microseconds sleep(function.IsMapping() ? machine.ledger.settings.vmm_sleep_us
                                                             : 0);
  if (hook == nullptr && sleep.count() == 0) return;
  process_.state.lock.unlock();
  if (hook != nullptr) hook(function.name, user);
  std::this_thread::sleep_for(sleep);
  ThisThread().function = function.name;
  process_.state.lock.lock();
}

Failures::Failure LockedMachine::Admit(Function function) {
  const FunctionInfo& info = kFunctions[function.index];
  const ThreadState& thread = ThisThread();
  if (thread.in_callback) {
    return {(*this)->ledger.Breach(57, "called from a host function or a user object's destructor",
                                   CUDA_ERROR_NOT_PERMITTED)};
  }
  for (Destructor& destructor : process_.state.due_destructors) --destructor.calls_left;
  if (thread.pauses > 0) return {DriverState(**this, info.kind)};

  RunHookAndSleep(info);
  Machine& machine = **this;
  ++machine.calls[function.index];
  if (const CUresult state = DriverState(machine, info.kind); state != CUDA_SUCCESS) return {state};
  WaitIfMapping(machine, info);
  const std::optional<Failures::Failure> failure = machine.failures.Next(function.index);
  if (failure) ++machine.ledger.totals.failures;
  return failure.value_or(Failures::Failure{});
}

}  // namespace unfrag::sim
