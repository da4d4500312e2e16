#ifndef UNFRAG_LIB_SIM_MEMORY_SHARED_FILE_H_
#define UNFRAG_LIB_SIM_MEMORY_SHARED_FILE_H_

#include <cuda.h>
#include <sys/types.h>

#include <cstdint>
#include <memory>

#include "lib/sim/memory/bytes.h"

namespace unfrag::sim {

// The bytes of an exported allocation, as a slice of a sparse in-memory file that other processes
// can map. One file serves the whole process, since a driver keeps none open for each handle.
//
// An exported descriptor has its position at the slice, and holds a lock on the byte there. The
// kernel drops the lock with the descriptor's last copy or mapping, so the exporter can tell when
// all importers have let go or died.
class SharedFile {
 public:
  struct Header {
    uint64_t magic;
    uint64_t identity;  // The same in every process, and unlike any other slice's.
    uint64_t size;
    CUmemAllocationProp properties;
  };

  // These return null on failure. Open leaves `descriptor` with the caller.
  static std::unique_ptr<SharedFile> Create(uint64_t size, const CUmemAllocationProp& properties);
  static std::unique_ptr<SharedFile> Open(int descriptor);

  SharedFile(int descriptor, off_t slice, const Header& header);
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  // Only for the creator.
  int Export() const;  // A new descriptor, or -1.
  bool HasExports() const;

  void Write(uint64_t offset, const Run& run);
  void Read(uint64_t offset, uint64_t size, Bytes& out) const;

  const Header& header() const { return header_; }

 private:
  struct WholeFile;

  std::shared_ptr<WholeFile> whole_;  // Null in an importer.
  off_t slice_;
  Header header_;
  uint8_t* data_ = nullptr;  // XORed with the poison, so that the file's holes read as poison.
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_MEMORY_SHARED_FILE_H_
