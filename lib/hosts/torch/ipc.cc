#include "ipc.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/error.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <map>
#include <system_error>
#include <thread>
#include <tuple>

namespace unfrag::torch_adapter {
namespace {

// The stock allocator takes the first byte for a version, and refuses this one as too new.
struct Handle {
  char magic[8] = {'u', 'n', 'f', 'r', 'a', 'g', '0', '2'};
  uint64_t socket_id = 0;
  uint64_t token = 0;
  // If the block lies within one granule, and so within one chunk: that granule's address in the
  // sender, and the block's offset in it. Otherwise zero.
  uint64_t granule = 0;
  uint64_t offset = 0;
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

// Neither end waits for ever for the other, which may have been stopped.
void LimitWaiting(int connection) {
  const timeval patience{.tv_sec = 30};
  setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
}

// The kernel's limit on descriptors in flight is shared by all of a user's processes. The smallest
// send buffer keeps about a hundred in this connection, however large the tensor.
void LimitDescriptorsInFlight(int connection) {
  const int bytes = 1;
  setsockopt(connection, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes);
}

bool IsSameUser(int connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

// Zero once the receiver has gone. It may be idle for any time between tensors.
uint64_t NextToken(int connection) {
  pollfd ready = {.fd = connection, .events = POLLIN};
  TEMP_FAILURE_RETRY(poll(&ready, 1, -1));
  uint64_t token = 0;
  const ssize_t count = TEMP_FAILURE_RETRY(recv(connection, &token, sizeof token, MSG_WAITALL));
  return count == sizeof token ? token : 0;
}

// Every chunk is made of whole, aligned granules.
size_t GranuleBytes(DeviceIndex device) {
  static const auto get_granularity = UNFRAG_DRIVER_FUNCTION(cuMemGetAllocationGranularity);
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  size_t bytes = 0;
  const CUresult result = get_granularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  TORCH_CHECK(result == CUDA_SUCCESS, "unfrag: cuMemGetAllocationGranularity failed: ", result);
  return bytes;
}

Handle HandleOf(uint64_t token, DeviceIndex device, void* address) {
  unfrag_block block{sizeof block};
  Check(unfrag_find_block(Core(device), address, &block));
  const size_t granule_bytes = GranuleBytes(device);
  const auto number = reinterpret_cast<uintptr_t>(address);
  const uint64_t offset = number % granule_bytes;
  if (offset + block.bytes > granule_bytes) return {.token = token};
  return {.token = token, .granule = number - offset, .offset = offset};
}

// A receiver's connection to a sender.
class Connection {
 public:
  // Tensors mostly come in runs from one sender, so the last connection that worked is kept.
  static std::unique_ptr<Connection> To(uint64_t socket_id) {
    std::unique_ptr<Connection> last(kept_.exchange(nullptr));
    if (last != nullptr && last->socket_id_ == socket_id) return last;
    auto connection = std::make_unique<Connection>(socket_id);
    const sockaddr_un address = SocketAddress(socket_id);
    CheckSystem(
        TEMP_FAILURE_RETRY(connect(connection->socket_, reinterpret_cast<const sockaddr*>(&address),
                                   sizeof address)) == 0,
        kReaching);
    return connection;
  }
  static void Keep(std::unique_ptr<Connection> connection) {
    delete kept_.exchange(connection.release());
  }

  explicit Connection(uint64_t socket_id) : socket_id_(socket_id) { LimitWaiting(socket_); }
  ~Connection() { close(socket_); }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // Returns the socket on which the block will come.
  int Ask(uint64_t token) const {
    CheckSystem(send(socket_, &token, sizeof token, MSG_NOSIGNAL) > 0, kReaching);
    return socket_;
  }

 private:
  static constexpr const char* kReaching =
      "reach the process that sent this tensor, which must still be running";
  static inline std::atomic<Connection*> kept_ = nullptr;

  const uint64_t socket_id_;
  const int socket_ = OpenSocket();
};

std::shared_ptr<void> Import(const Handle& handle, DeviceIndex device) {
  unfrag_allocator* core = Core(device);  // Before the sender begins to wait.
  std::unique_ptr<Connection> connection = Connection::To(handle.socket_id);
  unfrag_imported* imported = nullptr;
  TORCH_CHECK(unfrag_import(core, connection->Ask(handle.token), &imported) == UNFRAG_OK,
              "unfrag: cannot receive a tensor, perhaps because its sender has freed it, stopped "
              "or ended: ",
              unfrag_last_error());
  Connection::Keep(std::move(connection));
  return {std::shared_ptr<unfrag_imported>(imported, unfrag_imported_destroy),
          unfrag_imported_data(imported)};
}

std::shared_ptr<void> Shifted(const std::shared_ptr<void>& memory, int64_t bytes) {
  return {memory, static_cast<char*>(memory.get()) + bytes};
}

// The senders' granules that this process has mapped. Each is held by the import of one block in
// it, and while that block is exported the sender keeps the same pages at that address.
class MappedGranules {
 public:
  std::shared_ptr<void> FindOrImport(const Handle& handle, DeviceIndex device) {
    const std::tuple key(handle.socket_id, handle.granule, device);
    std::unique_lock lock(mutex_);
    if (std::shared_ptr<void> granule = granules_[key].lock()) return granule;
    lock.unlock();
    const auto granule = Shifted(Import(handle, device), -static_cast<int64_t>(handle.offset));
    lock.lock();
    std::erase_if(granules_, [](const auto& entry) { return entry.second.expired(); });
    granules_[key] = granule;
    return granule;
  }

 private:
  std::mutex mutex_;
  std::map<std::tuple<uint64_t, uint64_t, DeviceIndex>, std::weak_ptr<void>> granules_;
};

}  // namespace

uint64_t RandomToken() {
  uint64_t token = 0;
  CheckSystem(TEMP_FAILURE_RETRY(getrandom(&token, sizeof token, 0)) > 0, "get random bytes");
  return token | 1;
}

std::string IpcSender::Offer(uint64_t token, DeviceIndex device, void* block) {
  Handle handle = HandleOf(token, device, block);
  std::lock_guard lock(mutex_);
  if (listener_ < 0) Start();
  offers_.try_emplace(token, Offered{device, block});
  handle.socket_id = socket_id_;
  return {reinterpret_cast<const char*>(&handle), sizeof handle};
}

void IpcSender::Withdraw(uint64_t token) {
  std::unique_lock lock(mutex_);
  export_ended_.wait(lock, [&] { return offers_[token].exports_under_way == 0; });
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

// Each receiver gets a thread, so that a slow or stopped one holds up no other.
void IpcSender::Serve() {
  for (;;) {
    const int connection = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
    if (connection < 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));  // Descriptors may free up.
      continue;
    }
    try {
      std::thread(&IpcSender::Converse, this, connection).detach();
    } catch (const std::system_error& error) {
      TORCH_WARN("unfrag: cannot start a thread to send tensors: ", error.what());
      close(connection);
    }
  }
}

// A refusal is a closed connection, which the receiver reports.
void IpcSender::Converse(int connection) {
  LimitWaiting(connection);
  LimitDescriptorsInFlight(connection);
  if (IsSameUser(connection)) {
    while (Answer(NextToken(connection), connection)) {
    }
  }
  shutdown(connection, SHUT_RDWR);  // A child forked meanwhile has it open too.
  close(connection);
}

bool IpcSender::Answer(uint64_t token, int connection) {
  std::unique_lock lock(mutex_);
  const auto found = offers_.find(token);
  if (found == offers_.end()) return false;
  Offered& offer = found->second;
  ++offer.exports_under_way;
  lock.unlock();
  const bool sent =
      unfrag_export(unfrag_shared_find(offer.device), offer.block, connection) == UNFRAG_OK;
  if (!sent) {
    TORCH_WARN("unfrag: cannot send a tensor to another process: ", unfrag_last_error());
  }
  lock.lock();
  --offer.exports_under_way;
  export_ended_.notify_all();
  return sent;
}

bool IsOurHandle(const std::string& handle) {
  return handle.size() == sizeof(Handle) &&
         std::memcmp(handle.data(), Handle{}.magic, sizeof Handle::magic) == 0;
}

std::shared_ptr<void> Receive(const std::string& handle, DeviceIndex device) {
  Handle fields;
  std::memcpy(static_cast<void*>(&fields), handle.data(), sizeof fields);
  if (fields.granule == 0) return Import(fields, device);
  static auto& granules = *new MappedGranules;  // Threads may receive while the process ends.
  return Shifted(granules.FindOrImport(fields, device), static_cast<int64_t>(fields.offset));
}

}  // namespace unfrag::torch_adapter
