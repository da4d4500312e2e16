#ifndef UNFRAG_LIB_SIM_MACHINE_CALL_H_
#define UNFRAG_LIB_SIM_MACHINE_CALL_H_

#include <cuda.h>

#include "lib/sim/machine/functions.h"
#include "lib/sim/machine/machine.h"

namespace unfrag::sim {

struct Process;

// The process's one machine, locked. Letting go of it ends work that does not lag, and runs the
// destructors of user objects.
class LockedMachine {
 public:
  explicit LockedMachine(const char* caller);
  LockedMachine(const LockedMachine&) = delete;
  LockedMachine& operator=(const LockedMachine&) = delete;
  ~LockedMachine();

  Machine& operator*() const;
  Machine* operator->() const { return &**this; }

  // What precedes every driver call: the hook, counting, the driver's state, injected failures.
  Failures::Failure Admit(Function function);

  void Reset();
  void HurryDestructors();

 private:
  void RunHookAndSleep(const FunctionInfo& function);

  Process& process_;
};

// Runs body(machine) as a driver call.
template <typename Body>
CUresult Call(Function function, Body body) {
  LockedMachine machine(kFunctions[function.index].name);
  UNFRAG_SIM_TRY(machine.Admit(function).code);
  return body(*machine);
}

// Runs body(machine, extent) as a driver call that can fail part-way through a range (rule 31).
template <typename Body>
CUresult CallOnRange(Function function, Body body) {
  LockedMachine machine(kFunctions[function.index].name);
  const Failures::Failure failure = machine.Admit(function);
  if (failure.code == CUDA_SUCCESS) return body(*machine, AddressSpace::Extent::kAll);
  if (failure.partial) body(*machine, AddressSpace::Extent::kHalf);
  return failure.code;
}

// Runs body(machine, stream) as a driver call.
template <typename Body>
CUresult CallOnStream(Function function, CUstream handle, Body body) {
  return Call(function, [&](Machine& machine) {
    Stream* stream = nullptr;
    UNFRAG_SIM_TRY(machine.streams.Find(handle, stream));
    return body(machine, *stream);
  });
}

// Runs body(machine, device) as a driver call that needs a current context (rule 43).
template <typename Body>
CUresult CallInContext(Function function, Body body) {
  return Call(function, [&](Machine& machine) {
    int device = 0;
    UNFRAG_SIM_TRY(machine.contexts.Current(device));
    return body(machine, device);
  });
}

// Stores a result that the caller must take.
template <typename Out, typename Value>
CUresult Store(Out* out, Value value) {
  if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *out = static_cast<Out>(value);
  return CUDA_SUCCESS;
}

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_MACHINE_CALL_H_
