// How an exported block crosses a Unix socket: a header with the lease, then the chunks' file
// descriptors in batches. The receiver needs no privilege (unlike with pidfd_getfd).

#ifndef UNFRAG_LIB_CORE_BUFFERS_WIRE_H_
#define UNFRAG_LIB_CORE_BUFFERS_WIRE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/core/base/file_descriptor.h"

namespace unfrag::internal {

// Few, since both ends have a whole batch open, and a socket's send buffer counts messages.
inline constexpr size_t kDescriptorsPerMessage = 16;

// Every message is one of these, with descriptors attached. One with none calls the export off.
struct WireHeader {
  static constexpr uint64_t kMagic = 0x32'67'61'72'66'6e'75;  // "unfrag2"

  uint64_t magic = kMagic;
  uint64_t chunk_bytes = 0;
  uint64_t chunk_count = 0;
  uint64_t offset = 0;  // Of the block in its first chunk.
  uint64_t bytes = 0;
};

// Both wait for the other end, for as long as the socket's SO_SNDTIMEO or SO_RCVTIMEO allows.
absl::Status SendMessage(int socket, WireHeader header,
                         const std::vector<FileDescriptor>& descriptors);
absl::StatusOr<std::vector<FileDescriptor>> ReceiveMessage(int socket, WireHeader& header);

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_BUFFERS_WIRE_H_
