#ifndef UNFRAG_TESTS_BUFFERS_PEER_H_
#define UNFRAG_TESTS_BUFFERS_PEER_H_

#include "tests/support/test_gpu.h"

namespace unfrag::test {

// Whether device 1 may read and write all of a block.
inline bool PeerReaches(const void* block, uint64_t bytes) {
  const CUmemLocation peer = {CU_MEM_LOCATION_TYPE_DEVICE, 1};
  for (uint64_t offset = 0; offset < bytes; offset += 2 * kMiB) {
    unsigned long long flags = 0;
    MUST_CUDA(cuMemGetAccess, &flags, &peer, AddressOf(block) + offset);
    if (flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE) return false;
  }
  return true;
}

}  // namespace unfrag::test

#endif  // UNFRAG_TESTS_BUFFERS_PEER_H_
