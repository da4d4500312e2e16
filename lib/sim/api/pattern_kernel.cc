#include "lib/sim/api/pattern_kernel.h"

#include <algorithm>
#include <vector>

#include "lib/sim/machine/call.h"

namespace unfrag::sim {
namespace {

constexpr uint64_t kPatternWordBytes = sizeof(uint32_t);

Run PatternPage(uint32_t seed, uint64_t first_word, uint64_t words) {
  return {.size = std::min(kPatternPageWords, words - first_word) * kPatternWordBytes,
          .word = static_cast<uint32_t>(seed + first_word / kPatternPageWords)};
}

// The length of the longest start of `actual` that repeats `word`.
uint64_t MatchingBytes(const Bytes& actual, uint32_t word) {
  uint64_t matched = 0;
  for (const Run& run : actual) {
    if (!run.buffer && run.word == word && (run.skip - matched) % kPatternWordBytes == 0) {
      matched += run.size;
      continue;
    }
    std::vector<uint8_t> bytes(run.size);
    run.CopyTo(bytes.data());
    for (const uint8_t byte : bytes) {
      if (byte != static_cast<uint8_t>(word >> 8 * (matched % kPatternWordBytes))) return matched;
      ++matched;
    }
  }
  return matched;
}

void RunPatternKernel(PageTable& pages, uint64_t address, uint64_t words, uint32_t seed,
                      PatternFinding* finding) {
  if (finding != nullptr) finding->checked = 1;
  for (uint64_t first = 0; first < words; first += kPatternPageWords) {
    const Run page = PatternPage(seed, first, words);
    const uint64_t start = address + first * kPatternWordBytes;
    if (finding == nullptr) {
      pages.Write(start, page);
    } else if (const uint64_t matched = MatchingBytes(pages.Read(start, page.size), page.word);
               matched < page.size) {
      finding->wrong_word = first + matched / kPatternWordBytes;
      return;
    }
  }
}

}  // namespace

int unfrag_sim_launch_pattern(void* stream, uint64_t address, uint64_t words, uint32_t seed,
                              PatternFinding* finding) {
  const LockedMachine machine("kernel");
  UNFRAG_SIM_TRY(machine->ledger.fault);
  Stream* found = nullptr;
  UNFRAG_SIM_TRY(machine->streams.Find(static_cast<CUstream>(stream), found));
  PageTable& pages = machine->pages;
  const Touch touch = {address, words * kPatternWordBytes, finding == nullptr, found->device};
  UNFRAG_SIM_TRY(pages.CheckKernel(touch));
  return machine->dispatcher.Submit(
      *found, {{touch}, [=, &pages] { RunPatternKernel(pages, address, words, seed, finding); }});
}

}  // namespace unfrag::sim
