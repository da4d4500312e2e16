#ifndef UNFRAG_LIB_SIM_MEMORY_BYTES_H_
#define UNFRAG_LIB_SIM_MEMORY_BYTES_H_

#include <cstdint>
#include <memory>
#include <vector>

namespace unfrag::sim {

// What memory holds before its first write (rule 9).
inline constexpr uint8_t kPoison = 0xDB;

// A stretch of bytes: a repeated word, or part of an immutable buffer.
struct Run {
  uint64_t size = 0;
  uint32_t word = 0;
  std::shared_ptr<const std::vector<uint8_t>> buffer;
  uint64_t skip = 0;  // How far into the buffer or the repetition the run starts.

  Run Slice(uint64_t offset, uint64_t length) const {
    return {length, word, buffer, skip + offset};
  }
  void CopyTo(uint8_t* out) const;
};

// A sequence of bytes in which a fill of any length takes constant space.
using Bytes = std::vector<Run>;

// Stores long repetitions as such, so that saving and restoring filled memory keeps it sparse.
Bytes BytesFromHost(const void* data, uint64_t size);
void BytesToHost(const Bytes& bytes, void* data);

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_MEMORY_BYTES_H_
