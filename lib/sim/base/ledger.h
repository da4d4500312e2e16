#ifndef UNFRAG_LIB_SIM_BASE_LEDGER_H_
#define UNFRAG_LIB_SIM_BASE_LEDGER_H_

#include <cuda.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "lib/sim/base/settings.h"
#include "lib/sim/base/thread_state.h"

// Returns a driver error to the caller.
#define UNFRAG_SIM_TRY(expression)                                                \
  do {                                                                            \
    if (const CUresult error = (expression); error != CUDA_SUCCESS) return error; \
  } while (false)

namespace unfrag::sim {

struct Totals {
  uint64_t create = 0;
  uint64_t map = 0;
  uint64_t access = 0;
  uint64_t unmap = 0;
  uint64_t release = 0;
  uint64_t host_create = 0;
  uint64_t host_release = 0;
  uint64_t vmm_waits = 0;
  uint64_t deadlocks = 0;
  uint64_t host_waits = 0;
  uint64_t context_waits = 0;
  uint64_t stream_waits = 0;
  uint64_t copied_bytes = 0;
  uint64_t failures = 0;
};

// Adds to a total that leaves out a test's own calls.
inline void CountUnlessPaused(uint64_t& total, uint64_t amount = 1) {
  if (ThisThread().pauses == 0) total += amount;
}

inline std::string Hex(uint64_t value) { return absl::StrCat("0x", absl::Hex(value)); }

inline std::string RangeText(uint64_t address, uint64_t size) {
  return absl::StrCat(size, " bytes at ", Hex(address));
}

// What every part of the simulator reads and writes: settings, totals and reports.
struct Ledger {
  static constexpr size_t kReportsKept = 100;

  // Records that the call in progress broke a rule of docs/driver-contract.md. Returns `code`.
  CUresult Breach(int rule, absl::string_view text, CUresult code = CUDA_ERROR_INVALID_VALUE) {
    std::string report = absl::StrCat("rule ", rule, ": ", ThisThread().function, ": ", text);
    if (settings.print_reports) std::fprintf(stderr, "unfrag simulator: %s\n", report.c_str());
    if (report_count++ < kReportsKept) reports.push_back(std::move(report));
    return code;
  }

  // A breach that a GPU answers with a fault, after which the process cannot use it (rule 32).
  CUresult Fault(int rule, absl::string_view text) {
    return fault = Breach(rule, text, CUDA_ERROR_ILLEGAL_ADDRESS);
  }

  Settings settings;
  Totals totals;
  std::vector<std::string> reports;
  uint64_t report_count = 0;
  CUresult fault = CUDA_SUCCESS;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_BASE_LEDGER_H_
