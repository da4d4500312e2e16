// A program's allocations, checked and ready to replay.

#ifndef UNFRAG_LIB_TOOL_TRACE_TRACE_H_
#define UNFRAG_LIB_TOOL_TRACE_TRACE_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "absl/status/statusor.h"

namespace unfrag::tool {

// Every index is in range, and each block is allocated once, then used, then freed at most once.
struct Trace {
  enum class Op : uint8_t { kAlloc, kUse, kFree, kStep, kTrim };
  struct Row {
    Op op = Op::kStep;
    uint32_t block = 0;   // Indexes `blocks`, or for a trim `trims`.
    uint32_t stream = 0;  // Indexes `streams`: the using stream, or else the block's own.
    uint32_t line = 0;    // In the file; zero if it has no lines.
  };
  struct Block {
    uint64_t bytes = 0;
    uint32_t stream = 0;
    uint32_t stack = 0;  // Indexes `stacks`.
    uint32_t line = 0;   // Of its allocation.
    bool used_elsewhere = false;
  };

  std::vector<Row> rows;
  std::vector<Block> blocks;
  std::vector<uint64_t> trims;  // The bytes that each may keep.
  // The streams as the file numbers them. The first is the default stream.
  std::vector<uint64_t> streams = {0};
  // What the file says about a block: its call stack, innermost first, or a name. Each entry
  // indexes `frames`. The first stack is empty.
  std::vector<std::vector<uint32_t>> stacks = {{}};
  // For each stack, the frame that tells the user most: if there is one, in their own code.
  std::vector<uint32_t> call_sites = {0};
  std::vector<std::string> frames;
  uint64_t peak_live_bytes = 0;  // As requested. Saturates.

  // How many of the first `rows_done` rows have that operation.
  size_t Count(Op op, size_t rows_done) const {
    return std::ranges::count(rows.begin(), rows.begin() + static_cast<ptrdiff_t>(rows_done), op,
                              &Row::op);
  }
  // Not for the first stack.
  const std::string& CallSite(uint32_t stack) const { return frames[call_sites[stack]]; }
};

inline uint64_t Saturated(absl::uint128 bytes) {
  return absl::Uint128Low64(std::min<absl::uint128>(bytes, UINT64_MAX));
}

// Appends rows to a trace and keeps its totals.
class TraceBuilder {
 public:
  // The index of the stream that the file calls `number`.
  absl::StatusOr<uint32_t> Stream(uint64_t number);
  uint32_t Frame(const std::string& text);
  // The call site is by default the innermost frame.
  uint32_t Stack(const std::vector<uint32_t>& frames, std::optional<uint32_t> call_site = {});

  // Returns the new block.
  uint32_t Alloc(const Trace::Block& block);
  // These two take a live block.
  void Use(uint32_t block, uint32_t stream, uint32_t line = 0);
  void Free(uint32_t block, uint32_t line = 0);
  void Step(uint32_t line = 0);
  void Trim(uint64_t keep_bytes, uint32_t line = 0);

  uint64_t live_bytes() const { return Saturated(live_bytes_); }
  const Trace& trace() const { return trace_; }
  Trace Finish() && { return std::move(trace_); }

 private:
  Trace trace_;
  absl::uint128 live_bytes_ = 0;
  absl::flat_hash_map<uint64_t, uint32_t> stream_index_ = {{0, 0}};
  absl::flat_hash_map<std::string, uint32_t> frame_index_;
  absl::flat_hash_map<std::vector<uint32_t>, uint32_t> stack_index_;
};

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_TRACE_TRACE_H_
