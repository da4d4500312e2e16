// A cache that takes all the memory that nothing else needs, and gives it up on demand.

#include <deque>

#include "example.h"

int main() {
  constexpr size_t kEntryBytes = 8 * kMiB;

  auto allocator = Check(unfrag::Allocator::Create({.budget_bytes = 256 * kMiB}));
  std::deque<void*> cache;  // Oldest first. With several threads, it would need a lock.
  const unfrag::EvictorId evictor =
      Check(allocator->AddEvictor([&](const unfrag::Shortage& shortage) {
        size_t freed = 0;
        for (; freed < shortage.bytes && !cache.empty(); freed += kEntryBytes) {
          Check(allocator->Free(cache.front()));
          cache.pop_front();
        }
        return freed > 0;
      }));

  for (int entry = 0; entry < 100; ++entry) {
    void* block = Check(allocator->Allocate(kEntryBytes));
    cache.push_back(block);
  }
  Expect(cache.size() == 32, "the cache should fill the budget");

  void* batch = Check(allocator->Allocate(200 * kMiB));
  Expect(cache.size() == 7, "the batch should evict only what it needs");
  PrintHeld("with the batch:", *allocator);
  Check(allocator->Free(batch));
  Check(allocator->RemoveEvictor(evictor));
}
