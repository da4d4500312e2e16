// Shared by the core and the PyTorch adapter, which is compiled apart from it. Not for users.

#ifndef UNFRAG_INTERNAL_SPIN_LOCK_H_
#define UNFRAG_INTERNAL_SPIN_LOCK_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

namespace unfrag::internal {

// For short sections that never call the driver. Unlike std::mutex, it unlocks with plain stores.
class BasicSpinLock {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      Contend();
  }
  void unlock() {
    turns_.store(turns() + 1, std::memory_order_relaxed);
    held_.store(false, std::memory_order_release);
  }

 private:
  uint32_t turns() const { return turns_.load(std::memory_order_relaxed); }
  bool TryLock() {
    return !held_.load(std::memory_order_relaxed) &&
           !held_.exchange(true, std::memory_order_acquire);
  }

  static void Relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }

  // Each change of hands moves the guarded data to another core's cache, which costs many
  // operations. So a thread that keeps taking the lock is left to do so for some microseconds.
  // Sleeping longer and longer leaves the cores to a holder that was descheduled.
  [[gnu::noinline]] void Contend() {
    constexpr int kLongestSpin = 512;
    constexpr int kMostNaps = 32;
    constexpr std::chrono::microseconds kNap(20);
    for (int spins = 32; spins <= kLongestSpin; spins *= 2) {
      const uint32_t before = turns();
      for (int i = 0; i < spins; ++i) Relax();
      if (turns() - before <= 1 && TryLock()) return;
    }
    for (int naps = 1; !TryLock(); ++naps)
      std::this_thread::sleep_for(kNap * std::min(naps, kMostNaps));
  }

  std::atomic<bool> held_ = false;
  std::atomic<uint32_t> turns_ = 0;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_INTERNAL_SPIN_LOCK_H_
