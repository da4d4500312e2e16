#include "lib/core/base/locks.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace unfrag::internal {
namespace {

constexpr std::chrono::microseconds kNap(20);

void Relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

// Backing off lets the holder run many operations on a warm cache, which is why nobody wakes a
// sleeper. Sleeping longer and longer leaves the cores to a holder that was descheduled.
void SpinLock::Contend() {
  constexpr int kLongestSpin = 512;
  constexpr int kLongestSleep = 32;

  int spins = 32;
  int sleeps = 0;
  do {
    if (spins <= kLongestSpin) {
      for (int i = 0; i < spins; ++i) Relax();
      spins *= 2;
    } else {
      std::this_thread::sleep_for(kNap * std::min(++sleeps, kLongestSleep));
    }
  } while (held_.load(std::memory_order_relaxed) ||
           held_.exchange(true, std::memory_order_acquire));
}

}  // namespace unfrag::internal
