#include "lib/tool/replay/verifier.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_format.h"
#include "lib/core/base/status.h"

namespace unfrag::tool {
namespace {

constexpr uint64_t kWordBytes = sizeof(uint32_t);
constexpr size_t kSlotsPerSlab = size_t{1} << 18;

}  // namespace

uint32_t Verifier::Probe::Pattern() const {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const uint32_t word = ((block + uint64_t{1}) * kGoldenRatio + offset) * kGoldenRatio >> 32;
  // A short block is filled with one byte.
  return bytes == kWordBytes ? word : (word & 0xFF) * 0x01010101;
}

template <typename Visit>
absl::Status Verifier::ForEachProbe(uint32_t block, void* address, Visit visit) const {
  const uint64_t bytes = trace_.blocks[block].bytes;
  const auto probe = [&](uint64_t offset) {
    return visit(Probe{block, static_cast<uint32_t>(std::min(bytes, kWordBytes)), offset},
                 static_cast<char*>(address) + offset);
  };
  UNFRAG_TRY(probe(0));
  if (bytes < 2 * kWordBytes) return absl::OkStatus();

  const uint64_t last = (bytes / kWordBytes - 1) * kWordBytes;
  const uint64_t first = stride_ - reinterpret_cast<uint64_t>(address) % stride_;
  for (uint64_t offset = first; offset < last; offset += stride_) UNFRAG_TRY(probe(offset));
  UNFRAG_TRY(probe(last));
  // The odd bytes at the end may be all that lies in the last chunk.
  const uint64_t tail = last + kWordBytes;
  if (tail == bytes) return absl::OkStatus();
  return visit(Probe{block, static_cast<uint32_t>(bytes - tail), tail},
               static_cast<char*>(address) + tail);
}

absl::Status Verifier::Add(uint32_t block, void* address) {
  const auto start = reinterpret_cast<uint64_t>(address);
  const auto above = live_.lower_bound(start + trace_.blocks[block].bytes);
  if (above != live_.begin()) {
    const auto [other_start, other] = *std::prev(above);
    if (other_start + trace_.blocks[other].bytes > start) {
      return absl::DataLossError(absl::StrFormat("%s at %#x overlaps %s, live at %#x",
                                                 Describe(block), start, Describe(other),
                                                 other_start));
    }
  }
  live_.emplace_hint(above, start, block);
  return absl::OkStatus();
}

absl::Status Verifier::QueueWrite(uint32_t block, void* address, CUstream stream) const {
  return ForEachProbe(block, address, [&](const Probe& probe, void* place) {
    return probe.bytes == kWordBytes ? gpu_.FillWords(place, probe.Pattern(), 1, stream)
                                     : gpu_.Fill(place, probe.Pattern(), probe.bytes, stream);
  });
}

absl::Status Verifier::QueueRead(uint32_t block, void* address, CUstream stream) {
  return ForEachProbe(block, address, [&](const Probe& probe, void* place) -> absl::Status {
    if (reads_.size() == slabs_.size() * kSlotsPerSlab) {
      UNFRAG_ASSIGN(auto slab, gpu_.AllocatePinned(kSlotsPerSlab * kWordBytes));
      slabs_.push_back(std::move(slab));
    }
    uint32_t& slot = Slot(reads_.size());
    slot = ~probe.Pattern();  // So that a copy that never ran cannot pass.
    reads_.push_back(probe);
    return gpu_.CopyToHost(&slot, place, probe.bytes, stream);
  });
}

absl::Status Verifier::CompareReads() {
  for (size_t i = 0; i < reads_.size(); ++i) {
    const Probe& probe = reads_[i];
    const uint32_t pattern = probe.Pattern();
    if (std::memcmp(&Slot(i), &pattern, probe.bytes) != 0) {
      return absl::DataLossError(absl::StrFormat("%s holds %#010x at offset %d, not %#010x",
                                                 Describe(probe.block), Slot(i), probe.offset,
                                                 pattern));
    }
  }
  reads_.clear();
  return absl::OkStatus();
}

uint32_t& Verifier::Slot(size_t read) {
  return static_cast<uint32_t*>(slabs_[read / kSlotsPerSlab].get())[read % kSlotsPerSlab];
}

std::string Verifier::Describe(uint32_t block) const {
  const Trace::Block& facts = trace_.blocks[block];
  return absl::StrFormat("the %d-byte block from %s %d", facts.bytes,
                         facts.line != 0 ? "line" : "allocation",
                         facts.line != 0 ? facts.line : block + 1);
}

}  // namespace unfrag::tool
