#include "lib/core/buffers/wire.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/time.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <cstring>
#include <optional>

namespace unfrag::internal {
namespace {

// A header and room for its descriptors, as the kernel wants them.
struct Envelope {
  explicit Envelope(WireHeader& header) : payload{&header, sizeof(header)} {
    message.msg_iov = &payload;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }

  iovec payload;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kDescriptorsPerMessage * sizeof(int))> control{};
  msghdr message{};
};

using Clock = std::chrono::steady_clock;

// By SO_SNDTIMEO or SO_RCVTIMEO.
std::optional<Clock::time_point> Deadline(int socket, int option) {
  timeval limit = {};
  socklen_t size = sizeof(limit);
  getsockopt(socket, SOL_SOCKET, option, &limit, &size);
  if (!timerisset(&limit)) return std::nullopt;
  return Clock::now() + std::chrono::seconds(std::min<time_t>(limit.tv_sec, INT_MAX)) +
         std::chrono::microseconds(limit.tv_usec);
}

// Repeats `transfer`, which must not block, while the socket is not ready. That serves blocking
// and non-blocking sockets alike.
template <typename Transfer>
ssize_t WhenReady(int socket, int16_t event, Transfer transfer) {
  const auto deadline = Deadline(socket, event == POLLOUT ? SO_SNDTIMEO : SO_RCVTIMEO);
  while (true) {
    const ssize_t count = transfer();
    if (count >= 0 || (errno != EAGAIN && errno != ETOOMANYREFS)) return count;
    // A user may have only RLIMIT_NOFILE descriptors in flight. No event tells when some arrive.
    const bool crowded = errno == ETOOMANYREFS;
    if (deadline && Clock::now() >= *deadline) {
      errno = ETIMEDOUT;
      return -1;
    }
    constexpr int kMillisecondsBetweenLooks = 20;
    pollfd ready = {.fd = socket, .events = crowded ? int16_t{0} : event};
    poll(&ready, 1, crowded ? 1 : deadline ? kMillisecondsBetweenLooks : -1);
  }
}

absl::Status SocketError(const char* what) {
  const bool misuse = errno == EBADF || errno == ENOTSOCK || errno == ENOTCONN || errno == EINVAL;
  return SystemError(misuse ? absl::StatusCode::kInvalidArgument : absl::StatusCode::kUnavailable,
                     what);
}

absl::Status CheckUnixSocket(int socket) {
  int domain = 0;
  socklen_t size = sizeof(domain);
  if (getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &size) == 0 && domain == AF_UNIX)
    return absl::OkStatus();
  return absl::InvalidArgumentError("sharing a block needs a connected Unix socket");
}

}  // namespace

absl::Status SendMessage(int socket, WireHeader header,
                         const std::vector<FileDescriptor>& descriptors) {
  if (absl::Status status = CheckUnixSocket(socket); !status.ok()) return status;
  Envelope envelope(header);
  const size_t size = descriptors.size() * sizeof(int);
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.message);
  *rights = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  for (size_t i = 0; i < descriptors.size(); ++i) {
    const int fd = descriptors[i].get();
    std::memcpy(CMSG_DATA(rights) + i * sizeof(fd), &fd, sizeof(fd));
  }
  envelope.message.msg_controllen = descriptors.empty() ? 0 : CMSG_SPACE(size);
  const ssize_t sent = WhenReady(socket, POLLOUT, [&] {
    return sendmsg(socket, &envelope.message, MSG_DONTWAIT | MSG_NOSIGNAL);
  });
  return sent == sizeof(header) ? absl::OkStatus() : SocketError("cannot send the block");
}

absl::StatusOr<std::vector<FileDescriptor>> ReceiveMessage(int socket, WireHeader& header) {
  if (absl::Status status = CheckUnixSocket(socket); !status.ok()) return status;
  Envelope envelope(header);
  const ssize_t received = WhenReady(socket, POLLIN, [&] {
    return recvmsg(socket, &envelope.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  });
  if (received < 0) return SocketError("cannot receive a block");

  std::vector<FileDescriptor> descriptors;
  for (cmsghdr* part = CMSG_FIRSTHDR(&envelope.message); part != nullptr;
       part = CMSG_NXTHDR(&envelope.message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
      descriptors.emplace_back(fd);
    }
  }
  if (received == 0) return absl::UnavailableError("the exporter closed the socket");
  if (received != sizeof(header) || header.magic != WireHeader::kMagic) {
    return absl::InvalidArgumentError("what arrived on the socket is not an exported block");
  }
  if ((envelope.message.msg_flags & MSG_CTRUNC) != 0) {
    return absl::ResourceExhaustedError("too many open files to receive the block");
  }
  if (descriptors.empty()) return absl::UnavailableError("the exporter failed part-way");
  return descriptors;
}

}  // namespace unfrag::internal
