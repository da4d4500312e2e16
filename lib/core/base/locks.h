// Locks that both Clang's thread-safety analysis and ThreadSanitizer can see through. A packaged
// absl::Mutex is opaque to the second.

#ifndef UNFRAG_LIB_CORE_BASE_LOCKS_H_
#define UNFRAG_LIB_CORE_BASE_LOCKS_H_

#include <mutex>
#include <optional>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "unfrag/internal/spin_lock.h"

namespace unfrag::internal {

template <typename Basic>
class ABSL_LOCKABLE Annotated {
 public:
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock_.lock(); }
  void Unlock() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }

 private:
  Basic lock_;
};

using SpinLock = Annotated<BasicSpinLock>;
using Mutex = Annotated<std::mutex>;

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

// An object that can be reached only with its mutex held.
template <typename T>
class Synchronized {
 public:
  class Locked {
   public:
    T* operator->() const { return &object_; }
    T& operator*() const { return object_; }

   private:
    friend Synchronized;
    Locked(std::unique_lock<std::mutex> lock, T& object)
        : lock_(std::move(lock)), object_(object) {}

    std::unique_lock<std::mutex> lock_;
    T& object_;
  };

  template <typename... Arguments>
  explicit(sizeof...(Arguments) > 0) Synchronized(Arguments&&... arguments)
      : object_(std::forward<Arguments>(arguments)...) {}

  Locked Lock() { return {std::unique_lock(mutex_), object_}; }
  std::optional<Locked> TryLock() {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return std::nullopt;
    return Locked(std::move(lock), object_);
  }

 private:
  std::mutex mutex_;
  T object_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_BASE_LOCKS_H_
