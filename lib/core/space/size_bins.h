#ifndef UNFRAG_LIB_CORE_SPACE_SIZE_BINS_H_
#define UNFRAG_LIB_CORE_SPACE_SIZE_BINS_H_

#include <array>
#include <bit>
#include <cstdint>

#include "lib/core/base/units.h"
#include "lib/core/space/span.h"

namespace unfrag::internal {

// Spans filed by size, 32 bins to each power of two, for a near-best fit in constant time.
class SizeBins {
 public:
  bool empty() const { return used_words_ == 0; }
  Bytes bytes() const { return bytes_; }

  // A span filed as a last resort is found only if no other fits.
  void File(Span* span, bool last_resort) {
    const unsigned bin = last_resort ? kLastResort : BinOf(span->size);
    bytes_ += span->size;
    Span* head = heads_[bin];
    span->bin = static_cast<uint16_t>(bin);
    span->filed = {nullptr, head};
    heads_[bin] = span;
    if (head != nullptr) {
      head->filed.previous = span;
    } else {
      used_[bin / 64] |= Bit(bin % 64);
      used_words_ |= Bit(bin / 64);
    }
  }

  void Remove(Span* span) {
    bytes_ -= span->size;
    const auto [previous, next] = span->filed;
    if (next != nullptr) next->filed.previous = previous;
    if (previous != nullptr) {
      previous->filed.next = next;
      return;
    }
    const unsigned bin = span->bin;
    heads_[bin] = next;
    if (next != nullptr) return;
    used_[bin / 64] &= ~Bit(bin % 64);
    if (used_[bin / 64] == 0) used_words_ &= ~Bit(bin / 64);
  }

  // A span of at least `size`, or null. The request's own bin may hold smaller spans too, so it is
  // searched `patience` deep: rounding up at once would miss the block that was just freed.
  Span* Find(Bytes size, int patience) const {
    const unsigned own = BinOf(size);
    if (Span* span = FirstFit(own, size, patience)) return span;
    const unsigned larger = NextUsed(own + 1);
    return larger == kBins ? nullptr : FirstFit(larger, size, patience);
  }

  // The length of a span that is within a bin's width of the longest.
  Bytes AboutLongest() const {
    Bytes longest;
    for (unsigned bin = NextUsed(0); bin != kBins; bin = NextUsed(bin + 1))
      longest = std::max(longest, heads_[bin]->size);
    return longest;
  }

  // These go through all spans of at least `size` and perhaps a few just under, the shortest bin
  // first. Null at the end.
  Span* First(Bytes size) const { return FirstFromBin(BinOf(size)); }
  Span* Next(const Span* span) const {
    return span->filed.next != nullptr ? span->filed.next : FirstFromBin(span->bin + 1);
  }

  // `visit` must not refile any.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (Span* span = First(Bytes()); span != nullptr; span = Next(span)) visit(span);
  }

 private:
  static constexpr unsigned kStepsLog2 = 5;
  static constexpr unsigned kWords = 19;
  static constexpr unsigned kBins = 64 * kWords - 1;
  static constexpr unsigned kLastResort = kBins - 1;

  static constexpr uint64_t Bit(unsigned index) { return uint64_t{1} << index; }

  static constexpr unsigned BinOf(Bytes size) {
    const uint64_t steps = size / kBlockStep;
    const unsigned shift = std::bit_width(steps | Bit(kStepsLog2)) - (kStepsLog2 + 1);
    return (shift << kStepsLog2) + static_cast<unsigned>(steps >> shift);
  }

  Span* FirstFit(unsigned bin, Bytes size, int patience) const {
    for (Span* span = heads_[bin]; span != nullptr && patience-- > 0; span = span->filed.next) {
      if (span->size >= size) return span;
    }
    return nullptr;
  }

  Span* FirstFromBin(unsigned bin) const {
    const unsigned used = NextUsed(bin);
    return used == kBins ? nullptr : heads_[used];
  }

  // The first bin from `bin` on that holds a span, or kBins.
  unsigned NextUsed(unsigned bin) const {
    if (const uint64_t rest = used_[bin / 64] >> (bin % 64)) return bin + std::countr_zero(rest);
    const uint64_t words = used_words_ & -Bit(bin / 64 + 1);
    if (words == 0) return kBins;
    const unsigned word = std::countr_zero(words);
    return 64 * word + std::countr_zero(used_[word]);
  }

  Bytes bytes_;
  uint64_t used_words_ = 0;
  std::array<uint64_t, kWords> used_{};
  std::array<Span*, kBins> heads_{};
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_SPACE_SIZE_BINS_H_
