// The functions of unfrag/sim.h.
#include <cuda.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "lib/sim/machine/call.h"
#include "unfrag/sim.h"

namespace unfrag::sim {
namespace {

// A plain array, because this may be called after the thread's destructors have run.
const char* KeepForThisThread(const std::string& text) {
  thread_local char kept[1024];
  std::snprintf(kept, sizeof(kept), "%s", text.c_str());
  return kept;
}

std::optional<uint64_t> UsageCounter(Machine& machine, std::string_view name) {
  const PhysicalMemory::Usage* usage = &machine.physical.usage();
  if (const size_t dot = name.find('.'); dot != std::string_view::npos) {
    int device = 0;
    if (!absl::SimpleAtoi(std::string(name.substr(dot + 1)), &device) ||
        !machine.ledger.settings.HasDevice(device)) {
      return std::nullopt;
    }
    usage = &machine.physical.usage(device);
    name = name.substr(0, dot);
  }
  if (name == "physical_bytes") return usage->bytes;
  if (name == "peak_physical_bytes") return usage->peak;
  return std::nullopt;
}

std::optional<uint64_t> Counter(Machine& machine, std::string_view name) {
  if (name.starts_with("cu")) {
    const std::optional<size_t> function = FindFunction(name);
    return function ? std::optional(machine.calls[*function]) : std::nullopt;
  }
  if (name == "calls") return std::reduce(machine.calls.begin(), machine.calls.end());
  if (name == "pending_work") return machine.scheduler.PendingWork();

  machine.physical.CollectEndedExports();
  const Totals& totals = machine.ledger.totals;
  const size_t plain = machine.addresses.plain_count();
  const std::pair<std::string_view, uint64_t> counters[] = {
      {"reports", machine.ledger.report_count},
      {"reserved_bytes", machine.addresses.reserved_bytes()},
      {"handles", machine.physical.allocation_count() - plain},
      {"mappings", machine.pages.mappings().size() - plain},
      {"reservations", machine.addresses.reservations().size() - plain},
      {"host_bytes", machine.physical.host_usage().bytes},
      {"peak_host_bytes", machine.physical.host_usage().peak},
      {"host_capacity", machine.ledger.settings.host_capacity},
      {"page_table_bytes", machine.physical.PageTableBytes()},
      {"host_buffers", machine.pinned.size()},
      {"events", machine.streams.event_count()},
      {"streams", machine.streams.stream_count()},
      {"graphs", machine.graphs.graphs.size() + machine.graphs.executables.size()},
      {"create", totals.create},
      {"map", totals.map},
      {"access", totals.access},
      {"unmap", totals.unmap},
      {"release", totals.release},
      {"host_create", totals.host_create},
      {"host_release", totals.host_release},
      {"vmm_waits", totals.vmm_waits},
      {"deadlocks", totals.deadlocks},
      {"host_waits", totals.host_waits},
      {"context_waits", totals.context_waits},
      {"stream_waits", totals.stream_waits},
      {"copied_bytes", totals.copied_bytes},
      {"failures", totals.failures},
  };
  for (const auto& [known, value] : counters) {
    if (name == known) return value;
  }
  return UsageCounter(machine, name);
}

CUresult LaunchKernel(Machine& machine, CUstream handle, Operation kernel) {
  if (machine.shut_down) return CUDA_ERROR_DEINITIALIZED;
  if (!machine.process.initialized) return CUDA_ERROR_NOT_INITIALIZED;
  UNFRAG_SIM_TRY(machine.ledger.fault);
  Stream* stream = nullptr;
  UNFRAG_SIM_TRY(machine.streams.Find(handle, stream));
  for (Touch& touch : kernel.touches) {
    touch.device = stream->device;
    UNFRAG_SIM_TRY(machine.pages.CheckKernel(touch));
  }
  return machine.dispatcher.Submit(*stream, std::move(kernel));
}

}  // namespace

extern "C" {

void unfrag_sim_reset() { LockedMachine(__func__).Reset(); }

const char* unfrag_sim_configure(const char* settings) {
  const std::string error =
      LockedMachine(__func__)->ledger.settings.Apply(settings != nullptr ? settings : "");
  return error.empty() ? nullptr : KeepForThisThread(error);
}

int64_t unfrag_sim_counter(const char* name) {
  if (name == nullptr) return -1;
  const std::optional<uint64_t> value = Counter(*LockedMachine(__func__), name);
  return value ? static_cast<int64_t>(*value) : -1;
}

void unfrag_sim_reset_counters() {
  const LockedMachine machine(__func__);
  machine->ledger.totals = {};
  machine->calls = {};
  machine->physical.ResetPeaks();
}

int unfrag_sim_fail(const char* function, uint64_t nth, uint64_t count, int code, unsigned flags) {
  const std::optional<size_t> index = function != nullptr ? FindFunction(function) : std::nullopt;
  if ((function != nullptr && !index) || nth == 0 || count == 0 || code <= CUDA_SUCCESS ||
      code > CUDA_ERROR_UNKNOWN || flags > UNFRAG_SIM_PARTIAL) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  LockedMachine(__func__)->failures.Arm(
      {index, nth - 1, count, {static_cast<CUresult>(code), flags == UNFRAG_SIM_PARTIAL}});
  return CUDA_SUCCESS;
}

void unfrag_sim_clear_failures() { LockedMachine(__func__)->failures.Clear(); }

void unfrag_sim_pause() { ++ThisThread().pauses; }

void unfrag_sim_resume() { ThisThread().pauses = std::max(0, ThisThread().pauses - 1); }

void unfrag_sim_set_hook(void (*hook)(const char* function, void* user), void* user) {
  const LockedMachine machine(__func__);
  machine->hook = hook;
  machine->hook_user = user;
}

const char* unfrag_sim_report(uint64_t index) {
  const LockedMachine machine(__func__);
  const std::vector<std::string>& reports = machine->ledger.reports;
  return index < reports.size() ? KeepForThisThread(reports[index]) : nullptr;
}

void unfrag_sim_clear_reports() {
  const LockedMachine machine(__func__);
  machine->ledger.reports.clear();
  machine->ledger.report_count = 0;
}

int unfrag_sim_launch(void* stream, uint64_t address, uint64_t size, unsigned access) {
  if (access > (UNFRAG_SIM_READ | UNFRAG_SIM_WRITE) || (access == 0 && size != 0)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  Operation kernel;
  if (size != 0) kernel.touches = {{address, size, (access & UNFRAG_SIM_WRITE) != 0}};
  return LaunchKernel(*LockedMachine("kernel"), static_cast<CUstream>(stream), std::move(kernel));
}

int unfrag_sim_hold(void* stream) {
  return LaunchKernel(*LockedMachine("kernel"), static_cast<CUstream>(stream), {.held = true});
}

void unfrag_sim_release_holds() { LockedMachine(__func__)->scheduler.ReleaseHeld(); }

int unfrag_sim_advance(void* stream, uint64_t count) {
  const LockedMachine machine(__func__);
  Stream* found = nullptr;
  UNFRAG_SIM_TRY(machine->streams.Find(static_cast<CUstream>(stream), found));
  Timeline& timeline = *found->timeline;
  machine->scheduler.Run(
      {&timeline, timeline.done + std::min(count, timeline.issued - timeline.done)});
  return CUDA_SUCCESS;
}

void unfrag_sim_advance_any(uint64_t seed, uint64_t count) {
  LockedMachine(__func__)->scheduler.RunAny(seed, count);
}

void unfrag_sim_drain() {
  LockedMachine machine(__func__);
  machine->scheduler.AwaitDevice(Scheduler::kAllDevices);
  machine.HurryDestructors();
}

uint64_t unfrag_sim_physical_address(uint64_t address) {
  const LockedMachine machine(__func__);
  const PageTable::Mappings& mappings = machine->pages.mappings();
  const auto it = FindCovering(mappings, address);
  return it == mappings.end() ? 0 : it->second.allocation->handle + (address - it->first);
}

void unfrag_sim_shutdown() { LockedMachine(__func__)->shut_down = true; }

}  // extern "C"
}  // namespace unfrag::sim
