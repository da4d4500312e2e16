// Another project's allocator, behind calls that are cheap enough to time.

#ifndef UNFRAG_PERF_PEERS_PEER_H_
#define UNFRAG_PERF_PEERS_PEER_H_

#include <cuda.h>

#include <cstddef>
#include <string>

namespace unfrag::tool {

// Any failure but running out of memory is a std::exception. The destructor gives back all cached
// memory; every block must have been freed by then.
class Peer {
 public:
  virtual ~Peer() = default;

  // Null if out of memory.
  virtual void* Allocate(size_t bytes, CUstream stream) = 0;
  virtual void Free(void* block, size_t bytes, CUstream stream) = 0;
  // False if the allocator has no such call, and leaves it to its user to order the free.
  virtual bool RecordUse(void* /*block*/, CUstream /*stream*/) { return false; }
  // Gives cached memory back to the driver, if the allocator can.
  virtual void Trim() {}

  virtual std::string Version() const = 0;
};

// What each library in plugins/ exports. The caller owns the result.
extern "C" Peer* unfrag_make_peer(int device, const char* settings);

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_PEERS_PEER_H_
