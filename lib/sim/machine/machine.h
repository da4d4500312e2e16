#ifndef UNFRAG_LIB_SIM_MACHINE_MACHINE_H_
#define UNFRAG_LIB_SIM_MACHINE_MACHINE_H_

#include <array>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "lib/sim/base/ledger.h"
#include "lib/sim/base/scheduler.h"
#include "lib/sim/machine/failures.h"
#include "lib/sim/machine/functions.h"
#include "lib/sim/memory/address_space.h"
#include "lib/sim/memory/page_table.h"
#include "lib/sim/memory/physical_memory.h"
#include "lib/sim/memory/pinned_memory.h"
#include "lib/sim/work/captures.h"
#include "lib/sim/work/contexts.h"
#include "lib/sim/work/dispatcher.h"
#include "lib/sim/work/graphs.h"
#include "lib/sim/work/streams.h"

namespace unfrag::sim {

// What outlasts a reset.
struct ProcessState {
  std::mutex lock;  // Guards this and the machine.
  bool initialized = false;
  bool forked = false;
  Contexts::References context_references = {};
  std::vector<Destructor> due_destructors;
};

// Everything that a reset forgets.
struct Machine {
  explicit Machine(ProcessState& state)
      : process(state), scheduler(state.lock, ledger), contexts(ledger, state.context_references) {}

  ProcessState& process;
  Ledger ledger;
  Scheduler scheduler;
  PhysicalMemory physical{ledger};
  PageTable pages{ledger};
  AddressSpace addresses{ledger, physical, pages};
  PinnedMemory pinned;
  Contexts contexts;
  Streams streams{ledger, scheduler, contexts};
  Graphs graphs;
  Captures captures{ledger, graphs};
  Dispatcher dispatcher{ledger, scheduler, pages, streams, captures};

  Failures failures;
  std::array<uint64_t, kFunctionCount> calls = {};
  void (*hook)(const char* function, void* user) = nullptr;
  void* hook_user = nullptr;
  bool shut_down = false;
  bool bad_environment = false;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_MACHINE_MACHINE_H_
