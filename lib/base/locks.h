// Locks that both Clang's thread-safety analysis and ThreadSanitizer can see through. A packaged
// absl::Mutex is opaque to the second.

#ifndef UNFRAG_LIB_BASE_LOCKS_H_
#define UNFRAG_LIB_BASE_LOCKS_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "absl/base/thread_annotations.h"

namespace unfrag::internal {

// For sections that never call the driver. Unlocking is a plain store.
class ABSL_LOCKABLE SpinLock {
 public:
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      Contend();
  }
  void Unlock() ABSL_UNLOCK_FUNCTION() { held_.store(false, std::memory_order_release); }

 private:
  // Backing off lets the holder run several operations on a warm cache. Sleeping in the end lets a
  // descheduled holder run at all.
  [[gnu::noinline]] void Contend() {
    constexpr int kLongestSpin = 1024;
    for (int spins = 32;; spins = std::min(2 * spins, 2 * kLongestSpin)) {
      if (spins > kLongestSpin) {
        std::this_thread::sleep_for(std::chrono::microseconds(20));
      } else {
        for (int i = 0; i < spins; ++i) Relax();
      }
      if (!held_.load(std::memory_order_relaxed) &&
          !held_.exchange(true, std::memory_order_acquire)) {
        return;
      }
    }
  }

  static void Relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }

  std::atomic<bool> held_ = false;
};

class ABSL_LOCKABLE Mutex {
 public:
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  bool TryLock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) { return mutex_.try_lock(); }
  void Unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }
  // Tells the analysis that this is the mutex which the caller locked under another name.
  void AssumeHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}

 private:
  std::mutex mutex_;
};

template <typename Lockable>
class ABSL_SCOPED_LOCKABLE Guard {
 public:
  explicit Guard(Lockable& lock) ABSL_EXCLUSIVE_LOCK_FUNCTION(lock) : lock_(lock) { lock.Lock(); }
  ~Guard() ABSL_UNLOCK_FUNCTION() { lock_.Unlock(); }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;

 private:
  Lockable& lock_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_BASE_LOCKS_H_
