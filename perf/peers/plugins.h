// The peers that need another project's library. Each is built as a plugin if CMake is told where
// that library is, so nothing else depends on it.

#ifndef UNFRAG_PERF_PEERS_PLUGINS_H_
#define UNFRAG_PERF_PEERS_PLUGINS_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "lib/tool/gpu/gpu.h"
#include "perf/peers/peer.h"

namespace unfrag::tool {

struct Plugin {
  const char* name;
  const char* file;
  const char* settings;
  const char* factory = "unfrag_make_peer";
};

inline constexpr Plugin kPytorchDefault = {"default", "libunfrag_peer_pytorch.so",
                                           "expandable_segments:False"};
inline constexpr Plugin kPytorchExpandable = {"expandable", "libunfrag_peer_pytorch.so",
                                              "expandable_segments:True"};
// RMM's pool either starts empty and doubles, or takes all free memory as one block.
inline constexpr Plugin kRmmGrowing = {"rmm", "libunfrag_peer_rmm.so", "grow"};
inline constexpr Plugin kRmmTakingAll = {"rmm", "libunfrag_peer_rmm.so", "take_all"};

// A mode of PyTorch, called as tensors call it.
inline Plugin ForTensors(Plugin pytorch) {
  pytorch.factory = "unfrag_make_tensor_peer";
  return pytorch;
}

bool IsBuilt(const Plugin& plugin);

// PyTorch has one allocator for the whole process, so only one of its peers may exist at a time.
absl::StatusOr<std::unique_ptr<Peer>> LoadPeer(const Gpu& gpu, const Plugin& plugin);

// unfrag behind its compiled PyTorch adapter, called as tensors call it. No PyTorch peer may
// share its process.
absl::StatusOr<std::unique_ptr<Peer>> LoadAdapter(const Gpu& gpu, const std::string& path);

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_PEERS_PLUGINS_H_
