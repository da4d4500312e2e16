#include "side_streams.h"

#include <link.h>

#include <cstring>
#include <span>
#include <utility>

namespace unfrag::torch_adapter {
namespace {

using Word = std::atomic<uint32_t>;

// Each word of libc10_cuda's variables, with its present value.
std::vector<std::pair<const Word*, uint32_t>> ReadLibraryVariables() {
  using Readings = std::vector<std::pair<const Word*, uint32_t>>;
  const auto read = [](dl_phdr_info* library, size_t, void* readings) {
    if (std::strstr(library->dlpi_name, "libc10_cuda.") == nullptr) return 0;
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
      const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      for (uintptr_t index = start / sizeof(Word); index < (start + segment.p_memsz) / sizeof(Word);
           ++index) {
        const auto* word = reinterpret_cast<const Word*>(index * sizeof(Word));
        static_cast<Readings*>(readings)->emplace_back(word, word->load());
      }
    }
    return 1;
  };
  Readings readings;
  dl_iterate_phdr(read, &readings);
  return readings;
}

}  // namespace

void SideStreams::Survey() {
  const auto [least, greatest] = CUDAStream::priority_range();
  decltype(rotas_) rotas;
  for (int priority = least; priority >= greatest; --priority) {
    rotas.at(least - priority) = SurveyPriority(priority);
  }
  rotas_ = std::move(rotas);
}

SideStreams::Rota SideStreams::SurveyPriority(int priority) const {
  Rota rota;
  auto candidates = ReadLibraryVariables();
  // Whole rounds leave the next turn as it was. Several rounds see every stream even if another
  // thread takes a turn meanwhile, which leaves no candidate.
  constexpr uint32_t kTurns = 4 * kStreamsPerPriority;
  for (uint32_t turn = 1; turn <= kTurns; ++turn) {
    const CUDAStream stream = c10::cuda::getStreamFromPool(priority, first_.device_index());
    if (std::count(rota.streams.begin(), rota.streams.end(), stream) == 0) {
      rota.streams.push_back(stream);
    }
    std::erase_if(candidates, [&](const auto& word) { return *word.first != word.second + turn; });
  }
  if (candidates.size() != 1 || rota.streams.size() != kStreamsPerPriority) return rota;
  const auto [counter, turns_before] = candidates.front();
  std::rotate(rota.streams.begin(), rota.streams.end() - turns_before % kStreamsPerPriority,
              rota.streams.end());
  rota.counter = counter;
  rota.our_turns = kTurns;
  return rota;
}

}  // namespace unfrag::torch_adapter
