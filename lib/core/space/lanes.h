#ifndef UNFRAG_LIB_CORE_SPACE_LANES_H_
#define UNFRAG_LIB_CORE_SPACE_LANES_H_

#include <algorithm>
#include <array>
#include <memory>

#include "absl/container/btree_map.h"
#include "lib/core/base/pending.h"
#include "lib/core/space/size_bins.h"

namespace unfrag::internal {

// An arena's free spans, sorted by who may take them: anyone, one stream, or nobody yet.
class Lanes {
 public:
  static constexpr auto kNobody = static_cast<StreamId>(~uint32_t{0});

  SizeBins& settled() { return settled_; }
  const SizeBins& settled() const { return settled_; }
  const auto& pending() const { return pending_; }

  SizeBins& OfStream(StreamId stream) {
    const Shortcut& shortcut = shortcuts_[static_cast<uint32_t>(stream) % shortcuts_.size()];
    if (shortcut.stream == stream && shortcut.bins != nullptr) [[likely]]
      return *shortcut.bins;
    return LookUp(stream);
  }

  // Without adding a lane.
  const SizeBins* Find(StreamId stream) const {
    const auto found = pending_.find(stream);
    return found == pending_.end() ? nullptr : found->second.get();
  }
  Bytes BytesOf(StreamId stream) const {
    const SizeBins* lane = Find(stream);
    return lane == nullptr ? Bytes() : lane->bytes();
  }

  SizeBins& For(const Pending& pending) {
    if (pending.settled()) return settled_;
    return OfStream(pending.owner_ready ? pending.owner : kNobody);
  }

  template <typename Visit>
  void ForEachPending(Visit visit) const {
    for (const auto& [stream, bins] : pending_) bins->ForEach(visit);
  }

  bool any_pending() const {
    return std::any_of(pending_.begin(), pending_.end(),
                       [](const auto& lane) { return !lane.second->empty(); });
  }

  // Streams come and go; their lanes must not pile up.
  void DropEmpty() {
    constexpr size_t kWorthKeeping = 32;
    if (pending_.size() <= kWorthKeeping) return;
    absl::erase_if(pending_, [](const auto& lane) { return lane.second->empty(); });
    shortcuts_ = {};
  }

 private:
  struct Shortcut {
    StreamId stream = StreamId::kNone;
    SizeBins* bins = nullptr;
  };

  [[gnu::noinline]] SizeBins& LookUp(StreamId stream) {
    std::unique_ptr<SizeBins>& bins = pending_[stream];
    if (bins == nullptr) bins = std::make_unique<SizeBins>();
    shortcuts_[static_cast<uint32_t>(stream) % shortcuts_.size()] = {stream, bins.get()};
    return *bins;
  }

  std::array<Shortcut, 16> shortcuts_{};
  // Ordered, so that the same program always gets the same addresses.
  absl::btree_map<StreamId, std::unique_ptr<SizeBins>> pending_;
  SizeBins settled_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_SPACE_LANES_H_
