#ifndef UNFRAG_LIB_SIM_BASE_HANDLES_H_
#define UNFRAG_LIB_SIM_BASE_HANDLES_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace unfrag::sim {

// The first of `count` numbers that this process has never used, even before a reset. So a stale
// handle is never mistaken for a live one, nor a handle of one kind for another.
inline uint64_t UniqueNumbers(uint64_t count = 16) {
  static std::atomic<uint64_t> next = uint64_t{1} << 20;
  return next.fetch_add(count, std::memory_order_relaxed);
}

template <typename Handle>
Handle NewHandle() {
  return reinterpret_cast<Handle>(UniqueNumbers());
}

// Owns objects that clients name by handle. Their addresses are stable.
template <typename Handle, typename Object>
class Registry {
 public:
  Object& Add(Handle handle, Object object) {
    return *(objects_[handle] = std::make_unique<Object>(std::move(object)));
  }
  Object* Find(Handle handle) const {
    const auto it = objects_.find(handle);
    return it == objects_.end() ? nullptr : it->second.get();
  }
  bool Remove(Handle handle) { return objects_.erase(handle) != 0; }

  size_t size() const { return objects_.size(); }
  auto begin() const { return objects_.begin(); }
  auto end() const { return objects_.end(); }

 private:
  absl::flat_hash_map<Handle, std::unique_ptr<Object>> objects_;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_BASE_HANDLES_H_
