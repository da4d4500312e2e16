// Sizes and addresses as types, so that mixing them up does not compile.

#ifndef UNFRAG_LIB_CORE_BASE_UNITS_H_
#define UNFRAG_LIB_CORE_BASE_UNITS_H_

#include <algorithm>
#include <compare>
#include <cstdint>
#include <utility>

namespace unfrag::internal {

class Bytes {
 public:
  constexpr Bytes() = default;
  constexpr explicit Bytes(uint64_t count) : count_(count) {}

  constexpr uint64_t count() const { return count_; }
  constexpr bool empty() const { return count_ == 0; }
  constexpr Bytes RoundDown(Bytes step) const { return Bytes(count_ - count_ % step.count_); }
  constexpr Bytes RoundUp(Bytes step) const { return (*this + step - Bytes(1)).RoundDown(step); }
  constexpr Bytes LargestPowerOfTwoFactor() const { return Bytes(count_ & -count_); }
  // The difference, or nothing if `other` is larger.
  constexpr Bytes Beyond(Bytes other) const { return *this > other ? *this - other : Bytes(); }

  constexpr Bytes& operator+=(Bytes other) { return *this = *this + other; }
  constexpr Bytes& operator-=(Bytes other) { return *this = *this - other; }
  friend constexpr Bytes operator+(Bytes a, Bytes b) { return Bytes(a.count_ + b.count_); }
  friend constexpr Bytes operator-(Bytes a, Bytes b) { return Bytes(a.count_ - b.count_); }
  friend constexpr Bytes operator*(Bytes a, uint64_t times) { return Bytes(a.count_ * times); }
  friend constexpr Bytes operator/(Bytes a, uint64_t parts) { return Bytes(a.count_ / parts); }
  friend constexpr uint64_t operator/(Bytes a, Bytes b) { return a.count_ / b.count_; }
  // NOLINTNEXTLINE(modernize-use-nullptr): a false alarm.
  friend constexpr auto operator<=>(Bytes, Bytes) = default;

 private:
  uint64_t count_ = 0;
};

constexpr Bytes MiB(uint64_t count) { return Bytes(count << 20); }

// Blocks start and end at multiples of this.
inline constexpr Bytes kBlockStep{512};
// No block or reservation is larger: it is all the address space that a process has.
inline constexpr Bytes kMaxBytes{uint64_t{1} << 47};

// A device address.
class Address {
 public:
  constexpr Address() = default;
  constexpr explicit Address(uint64_t value) : value_(value) {}
  explicit Address(const void* pointer) : value_(reinterpret_cast<uintptr_t>(pointer)) {}

  constexpr uint64_t value() const { return value_; }
  void* pointer() const { return reinterpret_cast<void*>(value_); }
  constexpr Address RoundDown(Bytes step) const {
    return Address(Bytes(value_).RoundDown(step).count());
  }
  constexpr Address RoundUp(Bytes step) const {
    return Address(Bytes(value_).RoundUp(step).count());
  }
  constexpr bool AlignedTo(Bytes step) const { return value_ % step.count() == 0; }

  constexpr Address& operator+=(Bytes size) { return *this = *this + size; }
  friend constexpr Address operator+(Address a, Bytes b) { return Address(a.value_ + b.count()); }
  friend constexpr Address operator-(Address a, Bytes b) { return Address(a.value_ - b.count()); }
  friend constexpr Bytes operator-(Address a, Address b) { return Bytes(a.value_ - b.value_); }
  // NOLINTNEXTLINE(modernize-use-nullptr): a false alarm.
  friend constexpr auto operator<=>(Address, Address) = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, Address address) {
    return Hash::combine(std::move(hash), address.value_);
  }

 private:
  uint64_t value_ = 0;
};

// The addresses from `begin` up to, and without, `end`.
struct Range {
  static constexpr Range At(Address begin, Bytes size) { return {begin, begin + size}; }

  constexpr bool empty() const { return end <= begin; }
  constexpr Bytes size() const { return empty() ? Bytes() : end - begin; }
  constexpr bool Contains(Address address) const { return begin <= address && address < end; }
  constexpr Range Intersect(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  // The steps that lie wholly inside this range, and those that it touches.
  constexpr Range Inner(Bytes step) const { return {begin.RoundUp(step), end.RoundDown(step)}; }
  constexpr Range Outer(Bytes step) const { return {begin.RoundDown(step), end.RoundUp(step)}; }
  friend constexpr bool operator==(Range, Range) = default;

  Address begin;
  Address end;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_BASE_UNITS_H_
