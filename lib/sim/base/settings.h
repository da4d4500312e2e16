#ifndef UNFRAG_LIB_SIM_BASE_SETTINGS_H_
#define UNFRAG_LIB_SIM_BASE_SETTINGS_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace unfrag::sim {

inline constexpr int kMaxDevices = 16;
inline constexpr uint64_t kMiB = uint64_t{1} << 20;

constexpr uint64_t RoundUp(uint64_t value, uint64_t step) {
  return (value + step - 1) / step * step;
}

// kRefused is advertised by the device's attributes but fails in use (rules 11, 58, 60, 69).
enum class Support { kNo, kYes, kRefused };

// Which VMM calls wait for queued work. kDocumented is unmapping and granting access (rule 29).
enum class VmmWaits { kNone, kDocumented, kAll };

// What kind of machine is simulated. unfrag/sim.h describes each field.
struct Settings {
  uint64_t devices = 1;
  uint64_t capacity = uint64_t{80} << 30;
  uint64_t taken = 0;
  uint64_t reclaimable = 0;
  uint64_t host_capacity = uint64_t{64} << 40;
  uint64_t numa_nodes = 1;
  uint64_t page_tables = 0;
  uint64_t granularity = 2 * kMiB;
  uint64_t address_space = uint64_t{64} << 40;
  uint64_t max_reservation = uint64_t{64} << 40;
  uint64_t driver_version = 13000;
  uint64_t vmm_sleep_us = 0;
  Support vmm = Support::kYes;
  Support fabric = Support::kNo;
  Support rdma = Support::kYes;
  Support posix_fd = Support::kYes;
  Support host_chunks = Support::kYes;
  VmmWaits vmm_waits = VmmWaits::kNone;
  bool peers = true;
  bool lag = true;
  bool slow_events = false;
  bool print_reports = false;

  bool HasDevice(int device) const { return device >= 0 && device < static_cast<int>(devices); }

  // Applies "name=value,name=value". Returns what is wrong with it, having changed nothing, or "".
  std::string Apply(absl::string_view text);
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_BASE_SETTINGS_H_
