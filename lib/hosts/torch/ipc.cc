#include "ipc.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/error.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <thread>

namespace unfrag::torch_adapter {
namespace {

// The stock allocator takes the first byte for a version, and refuses this one as too new.
struct Handle {
  char magic[8] = {'u', 'n', 'f', 'r', 'a', 'g', '0', '1'};
  uint64_t socket_id = 0;
  uint64_t token = 0;
};

// In the abstract namespace, so that a crash leaves no file behind.
sockaddr_un SocketAddress(uint64_t socket_id) {
  sockaddr_un address{AF_UNIX};
  std::snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "unfrag-%" PRIx64, socket_id);
  return address;
}

void CheckSystem(bool succeeded, const char* action) {
  TORCH_CHECK(succeeded, "unfrag: cannot ", action, ": ", c10::utils::str_error(errno));
}

int OpenSocket() {
  const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  CheckSystem(descriptor >= 0, "open a socket to share a tensor");
  return descriptor;
}

bool IsSameUser(int connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

}  // namespace

uint64_t RandomToken() {
  uint64_t token = 0;
  CheckSystem(TEMP_FAILURE_RETRY(getrandom(&token, sizeof token, 0)) > 0, "get random bytes");
  return token | 1;
}

std::string IpcSender::Offer(uint64_t token, DeviceIndex device, void* block) {
  std::lock_guard lock(mutex_);
  if (listener_ < 0) Start();
  offers_[token] = {device, block};
  const Handle handle{.socket_id = socket_id_, .token = token};
  return {reinterpret_cast<const char*>(&handle), sizeof handle};
}

void IpcSender::Withdraw(uint64_t token) {
  std::lock_guard lock(mutex_);
  offers_.erase(token);
}

void IpcSender::CloseAfterFork() const {
  if (listener_ >= 0) close(listener_);
}

void IpcSender::Start() {
  socket_id_ = RandomToken();
  const sockaddr_un address = SocketAddress(socket_id_);
  listener_ = OpenSocket();
  auto undo = c10::make_scope_exit([&] { close(std::exchange(listener_, -1)); });
  CheckSystem(bind(listener_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
                  listen(listener_, SOMAXCONN) == 0,
              "listen for receivers of tensors");
  std::thread(&IpcSender::Serve, this).detach();
  undo.release();
}

void IpcSender::Serve() {
  for (;;) {
    const int connection = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
    if (connection < 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));  // Descriptors may free up.
      continue;
    }
    if (IsSameUser(connection)) Answer(connection);
    close(connection);
  }
}

// A refusal is a closed connection, which the receiver reports.
void IpcSender::Answer(int connection) {
  const timeval patience{.tv_sec = 10};  // A stopped receiver must not hold up the others for ever.
  setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  uint64_t token = 0;
  if (TEMP_FAILURE_RETRY(recv(connection, &token, sizeof token, MSG_WAITALL)) != sizeof token) {
    return;
  }
  std::lock_guard lock(mutex_);  // Keeps the block from being freed meanwhile.
  const auto found = offers_.find(token);
  if (found == offers_.end()) return;
  const auto [device, block] = found->second;
  if (unfrag_export(unfrag_shared_find(device), block, connection) != UNFRAG_OK) {
    TORCH_WARN("unfrag: cannot send a tensor to another process: ", unfrag_last_error());
  }
}

bool IsOurHandle(const std::string& handle) {
  return handle.size() == sizeof(Handle) &&
         std::memcmp(handle.data(), Handle{}.magic, sizeof Handle::magic) == 0;
}

std::shared_ptr<void> Receive(const std::string& handle, DeviceIndex device) {
  Handle fields;
  std::memcpy(static_cast<void*>(&fields), handle.data(), sizeof fields);
  const sockaddr_un address = SocketAddress(fields.socket_id);
  const int connection = OpenSocket();
  const auto closer = c10::make_scope_exit([&] { close(connection); });
  CheckSystem(TEMP_FAILURE_RETRY(connect(connection, reinterpret_cast<const sockaddr*>(&address),
                                         sizeof address)) == 0 &&
                  send(connection, &fields.token, sizeof fields.token, MSG_NOSIGNAL) > 0,
              "reach the process that sent this tensor, which must still be running");

  unfrag_imported* imported = nullptr;
  TORCH_CHECK(unfrag_import(Core(device), connection, &imported) == UNFRAG_OK,
              "unfrag: cannot receive a tensor, perhaps because its sender has freed it or ended: ",
              unfrag_last_error());
  return {std::shared_ptr<unfrag_imported>(imported, unfrag_imported_destroy),
          unfrag_imported_data(imported)};
}

}  // namespace unfrag::torch_adapter
