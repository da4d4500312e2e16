#include "lib/tool/replay/verifier.h"

#include "absl/strings/str_format.h"
#include "lib/core/base/status.h"

namespace unfrag::tool {
namespace {

constexpr size_t kFindingsPerSlab = size_t{1} << 16;

}  // namespace

uint32_t Verifier::Seed(uint32_t block) const {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  return ((uint64_t{thread_} << 32) + block + 1) * kGoldenRatio >> 32;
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
  return kernel_.Write(address, trace_.blocks[block].bytes, Seed(block), stream);
}

absl::Status Verifier::QueueCheck(uint32_t block, void* address, CUstream stream) {
  if (checked_.size() == slabs_.size() * kFindingsPerSlab) {
    UNFRAG_ASSIGN(auto slab, gpu_.AllocatePinned(kFindingsPerSlab * sizeof(PatternFinding)));
    slabs_.push_back(std::move(slab));
  }
  UNFRAG_TRY(kernel_.Check(address, trace_.blocks[block].bytes, Seed(block),
                           Finding(checked_.size()), stream));
  checked_.push_back(block);
  return absl::OkStatus();
}

absl::Status Verifier::ReadFindings() {
  for (size_t i = 0; i < checked_.size(); ++i) {
    const PatternFinding& finding = Finding(i);
    if (finding.checked == 0) {
      return absl::DataLossError("the check of " + Describe(checked_[i]) + " never ran");
    }
    if (finding.wrong_word != PatternFinding::kNone) {
      return absl::DataLossError(absl::StrFormat("%s holds a wrong word at offset %d",
                                                 Describe(checked_[i]),
                                                 finding.wrong_word * sizeof(uint32_t)));
    }
  }
  checked_.clear();
  return absl::OkStatus();
}

PatternFinding& Verifier::Finding(size_t check) {
  auto* slab = static_cast<PatternFinding*>(slabs_[check / kFindingsPerSlab].get());
  return slab[check % kFindingsPerSlab];
}

std::string Verifier::Describe(uint32_t block) const {
  const Trace::Block& facts = trace_.blocks[block];
  return absl::StrFormat("the %d-byte block from %s %d", facts.bytes,
                         facts.line != 0 ? "line" : "allocation",
                         facts.line != 0 ? facts.line : block + 1);
}

}  // namespace unfrag::tool
