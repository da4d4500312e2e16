// Tensors through torch.multiprocessing. PyTorch passes a string between the processes, while the
// core shares a block over a socket. So the string names the sender's socket and a secret token,
// and a thread of the sender exports the block to whoever presents that token.
//
// An import maps whole chunks. A small tensor in a chunk that the receiver has mapped already needs
// no import of its own, and no word with the sender. As under the stock allocator, it is PyTorch's
// count of receivers that keeps the sender from freeing it.

#ifndef UNFRAG_TORCH_ADAPTER_IPC_H_
#define UNFRAG_TORCH_ADAPTER_IPC_H_

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "common.h"

namespace unfrag::torch_adapter {

// Never zero.
uint64_t RandomToken();

// Must never be destroyed: its thread, started by the first offer, runs until the process ends.
class IpcSender {
 public:
  // Returns the handle for the receiver. It works until the offer is withdrawn.
  std::string Offer(uint64_t token, DeviceIndex device, void* block);
  // Waits for any export of that block that is under way.
  void Withdraw(uint64_t token);
  // In a forked child, lets go of the socket, so that receivers notice when the parent ends.
  void CloseAfterFork() const;

 private:
  struct Offered {
    DeviceIndex device;
    void* block;
    int exports_under_way = 0;
  };

  void Start();
  void Serve();
  void Converse(int connection);
  // Whether it sent the block.
  bool Answer(uint64_t token, int connection);

  std::mutex mutex_;
  std::condition_variable export_ended_;
  int listener_ = -1;
  uint64_t socket_id_ = 0;
  std::unordered_map<uint64_t, Offered> offers_;
};

// Whether the handle came from an IpcSender, not from the stock allocator.
bool IsOurHandle(const std::string& handle);

// Maps the offered block for `device`, for as long as the result lives.
std::shared_ptr<void> Receive(const std::string& handle, DeviceIndex device);

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_IPC_H_
