#ifndef UNFRAG_LIB_CORE_ALLOCATOR_EVICTORS_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_EVICTORS_H_

#include <map>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "lib/core/base/locks.h"
#include "unfrag/allocator.h"

namespace unfrag::internal {

// The callbacks that can free live blocks, oldest first. Thread-safe.
class Evictors {
 public:
  EvictorId Add(Evictor evictor) {
    const auto list = list_.Lock();
    list->emplace(EvictorId{++last_id_}, std::make_shared<Evictor>(std::move(evictor)));
    return EvictorId{last_id_};
  }
  bool Remove(EvictorId id) {
    const List::node_type removed = list_.Lock()->extract(id);  // Destroyed without the lock.
    return !removed.empty();
  }

  bool available() { return !running_ && !list_.Lock()->empty(); }
  // Asks each in turn, with no lock held, until one says that it has freed memory.
  bool Run(const Shortage& shortage) {
    const List list = *list_.Lock();
    running_ = true;
    const absl::Cleanup done = [] { running_ = false; };
    for (const auto& [id, evictor] : list) {
      if ((*evictor)(shortage)) return true;
    }
    return false;
  }

 private:
  using List = std::map<EvictorId, std::shared_ptr<Evictor>>;

  static inline thread_local bool running_ = false;
  Synchronized<List> list_;
  uint64_t last_id_ = 0;  // Under the list's lock.
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_EVICTORS_H_
