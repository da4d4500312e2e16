#ifndef UNFRAG_LIB_SIM_MEMORY_SHARED_FILE_H_
#define UNFRAG_LIB_SIM_MEMORY_SHARED_FILE_H_

#include <cuda.h>

#include <cstdint>
#include <memory>

#include "lib/sim/memory/bytes.h"

namespace unfrag::sim {

// The bytes of an exported allocation, in a sparse in-memory file that other processes can map.
// Every exported descriptor holds a shared lock on the file. The kernel drops it with the last
// copy of the descriptor, so the exporter can tell when all importers have closed it or died.
class SharedFile {
 public:
  struct Header {
    uint64_t magic;
    uint64_t identity;  // The same in every process, and unlike any other file's.
    uint64_t size;
    CUmemAllocationProp properties;
  };

  // These return null on failure. Open leaves `descriptor` with the caller.
  static std::unique_ptr<SharedFile> Create(uint64_t size, const CUmemAllocationProp& properties);
  static std::unique_ptr<SharedFile> Open(int descriptor);

  // Owns `descriptor`.
  SharedFile(int descriptor, const Header& header);
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  int Export() const;  // A new descriptor, or -1.
  bool HasExports() const;

  void Write(uint64_t offset, const Run& run);
  void Read(uint64_t offset, uint64_t size, Bytes& out) const;

  const Header& header() const { return header_; }

 private:
  int descriptor_;
  Header header_;
  uint8_t* data_ = nullptr;  // XORed with the poison, so that the file's holes read as poison.
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_MEMORY_SHARED_FILE_H_
