#ifndef UNFRAG_LIB_CORE_HEAP_BLOCK_TABLE_H_
#define UNFRAG_LIB_CORE_HEAP_BLOCK_TABLE_H_

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "lib/core/space/span.h"

namespace unfrag::internal {

// The live spans by address. It grows by linear hashing, one bucket at a time, so that no hit pays
// for rehashing the whole table.
class BlockTable {
 public:
  BlockTable() { pages_.push_back(std::make_unique<Page>()); }

  size_t size() const { return size_; }

  // The link that points to the block, or to null if there is none.
  Span** Find(Address address) const {
    Span** link = &BucketOf(address);
    while (*link != nullptr && (*link)->address != address) link = &(*link)->live.next_in_bucket;
    return link;
  }
  void Insert(Span* block) {
    Link(block);
    if (2 * ++size_ > buckets_) [[unlikely]]
      AddBuckets();
  }
  void Erase(Span** link) {
    *link = (*link)->live.next_in_bucket;
    --size_;
  }

 private:
  static constexpr size_t kPageBuckets = 4096;
  using Page = std::array<Span*, kPageBuckets>;

  Span*& Bucket(size_t index) const {
    return (*pages_[index / kPageBuckets])[index % kPageBuckets];
  }
  Span*& BucketOf(Address address) const {
    constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
    const size_t index = (address.value() / kBlockStep.count() * kMixer >> 32) & mask_;
    return Bucket(index < buckets_ ? index : index & mask_ >> 1);
  }
  void Link(Span* block) {
    block->live.next_in_bucket = std::exchange(BucketOf(block->address), block);
  }

  // Each new bucket takes its share of the one that stood in for it.
  [[gnu::noinline]] void AddBuckets() {
    while (2 * size_ > buckets_) {
      if (buckets_ % kPageBuckets == 0) pages_.push_back(std::make_unique<Page>());
      if (buckets_ > mask_) mask_ = 2 * mask_ + 1;
      Span* block = std::exchange(Bucket(buckets_++ & mask_ >> 1), nullptr);
      while (block != nullptr) Link(std::exchange(block, block->live.next_in_bucket));
    }
  }

  std::vector<std::unique_ptr<Page>> pages_;
  size_t buckets_ = kPageBuckets;
  size_t mask_ = kPageBuckets - 1;
  size_t size_ = 0;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_HEAP_BLOCK_TABLE_H_
