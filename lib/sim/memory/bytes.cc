#include "lib/sim/memory/bytes.h"

#include <algorithm>
#include <cstring>

namespace unfrag::sim {

void Run::CopyTo(uint8_t* out) const {
  if (buffer) {
    std::memcpy(out, buffer->data() + skip, size);
    return;
  }
  uint64_t filled = std::min<uint64_t>(size, sizeof(word));
  for (uint64_t i = 0; i < filled; ++i) out[i] = word >> (8 * ((skip + i) % sizeof(word)));
  for (; filled < size; filled *= 2) {
    std::memcpy(out + filled, out, std::min(filled, size - filled));
  }
}

Bytes BytesFromHost(const void* data, uint64_t size) {
  constexpr uint64_t kPiece = 64 << 10;
  Bytes bytes;
  for (uint64_t offset = 0; offset < size; offset += kPiece) {
    const uint8_t* const piece = static_cast<const uint8_t*>(data) + offset;
    Run run = {.size = std::min(kPiece, size - offset)};
    constexpr size_t kWord = sizeof(run.word);
    if (run.size >= kWord && std::memcmp(piece, piece + kWord, run.size - kWord) == 0) {
      std::memcpy(&run.word, piece, kWord);
    } else {
      run.buffer = std::make_shared<const std::vector<uint8_t>>(piece, piece + run.size);
    }
    if (!run.buffer && !bytes.empty() && !bytes.back().buffer && bytes.back().word == run.word) {
      bytes.back().size += run.size;
    } else {
      bytes.push_back(std::move(run));
    }
  }
  return bytes;
}

void BytesToHost(const Bytes& bytes, void* data) {
  auto* out = static_cast<uint8_t*>(data);
  for (const Run& run : bytes) {
    run.CopyTo(out);
    out += run.size;
  }
}

}  // namespace unfrag::sim
