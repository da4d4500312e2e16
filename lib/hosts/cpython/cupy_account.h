#ifndef UNFRAG_LIB_HOSTS_CPYTHON_CUPY_ACCOUNT_H_
#define UNFRAG_LIB_HOSTS_CPYTHON_CUPY_ACCOUNT_H_

#include <algorithm>
#include <cstdint>

#include "unfrag/c_api.h"

namespace unfrag::cpython {

// CuPy's share of one device's allocator, which PyTorch may be using too. The interpreter's lock
// guards it.
struct CupyAccount {
  // CuPy counts whole steps of 512 bytes. A size that no device has is left for the allocator to
  // refuse.
  static uint64_t Round(uint64_t bytes) {
    return (std::min(bytes, kAbsurd) + 511) & ~uint64_t{511};
  }

  bool ArraysMayGrow(uint64_t bytes) const { return used + bytes <= limit; }
  bool over_limit() const { return used + cached > limit; }

  void CountReuse(uint64_t bytes) { cached -= std::min(cached, bytes); }
  void CountFree(uint64_t bytes) {
    used -= bytes;
    cached += bytes;
  }
  // PyTorch may have taken what CuPy freed, and anyone may have trimmed it.
  void RecountCache(const unfrag_stats& stats) {
    const uint64_t held = stats.physical_bytes + stats.overflow_bytes;
    cached = std::min(cached, held - std::min(held, stats.live_bytes));
  }

  static constexpr uint64_t kAbsurd = uint64_t{1} << 56;

  unfrag_allocator* allocator = nullptr;  // Null until the device's first array.
  bool ready = false;                     // Whether its peers have been given access.
  uint64_t used = 0;                      // By arrays.
  uint64_t cached = 0;                    // What arrays have freed, and no array has taken since.
  uint64_t limit = UNFRAG_UNLIMITED;      // On the sum of those two.
  bool watching_overflow = false;
};

}  // namespace unfrag::cpython

#endif  // UNFRAG_LIB_HOSTS_CPYTHON_CUPY_ACCOUNT_H_
