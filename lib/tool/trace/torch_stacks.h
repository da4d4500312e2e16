// The call stacks of a PyTorch snapshot.

#ifndef UNFRAG_LIB_TOOL_TRACE_TORCH_STACKS_H_
#define UNFRAG_LIB_TOOL_TRACE_TORCH_STACKS_H_

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "lib/tool/trace/document.h"
#include "lib/tool/trace/trace.h"

namespace unfrag::tool {

class TorchStacks {
 public:
  TorchStacks(const Document& document, TraceBuilder& builder)
      : document_(document), builder_(builder) {}

  // Adds the "frames" of an event or a block to the trace, and returns the stack.
  uint32_t StackOf(Document::Value owner);
  // Whether an event came of emptying the cache, by the program or by a library.
  bool InEmptyCache(Document::Value event);

 private:
  struct Frame {
    uint32_t index = 0;
    bool python = false;
    bool telling = false;  // Fit to be the call site.
  };
  Frame FrameOf(Document::Value entry);

  const Document& document_;
  TraceBuilder& builder_;
  // By container: events share their frames.
  absl::flat_hash_map<uint32_t, uint32_t> stacks_;
  absl::flat_hash_map<uint32_t, bool> in_empty_cache_;
  absl::flat_hash_map<uint32_t, Frame> frames_;
};

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_TRACE_TORCH_STACKS_H_
