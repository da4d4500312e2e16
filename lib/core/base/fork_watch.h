#ifndef UNFRAG_LIB_CORE_BASE_FORK_WATCH_H_
#define UNFRAG_LIB_CORE_BASE_FORK_WATCH_H_

#include <pthread.h>

#include <atomic>

namespace unfrag::internal {

// Tells an object that it was inherited through fork. CUDA is unusable there (rule 45), and the
// object's locks may be held by threads that no longer exist.
class ForkWatch {
 public:
  ForkWatch() {
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { ++forks_; });
  }

  bool forked() const { return forks_.load(std::memory_order_relaxed) != forks_at_birth_; }

 private:
  static inline std::atomic<int> forks_ = 0;
  int forks_at_birth_ = forks_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_BASE_FORK_WATCH_H_
