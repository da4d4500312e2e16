#include "lib/base/locks.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>
#include <thread>

namespace unfrag::internal {
namespace {

void Relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

// Backing off lets the holder run several operations on a warm cache. Sleeping in the end lets a
// descheduled holder run at all.
void SpinLock::Contend() {
  constexpr int kLongestSpin = 512;
  // Unlock has no fence, so it can miss a thread that is just falling asleep.
  constexpr timespec kLongestSleep = {.tv_nsec = 1'000'000};
  waiters_.fetch_add(1, std::memory_order_relaxed);
  int spins = 32;
  do {
    if (spins <= kLongestSpin) {
      for (int i = 0; i < spins; ++i) Relax();
      spins *= 2;
    } else {
      sleepers_.store(true);
      syscall(SYS_futex, &held_, FUTEX_WAIT_PRIVATE, 1, &kLongestSleep);
    }
  } while (held_.load(std::memory_order_relaxed) != 0 ||
           held_.exchange(1, std::memory_order_acquire) != 0);
  waiters_.fetch_sub(1, std::memory_order_relaxed);
}

void SpinLock::Wake() {
  sleepers_.store(false);
  syscall(SYS_futex, &held_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void SpinLock::LetWaitersIn() const {
  if (waiters_.load(std::memory_order_relaxed) == 0) return;
  std::this_thread::sleep_for(std::chrono::microseconds(20));
}

}  // namespace unfrag::internal
