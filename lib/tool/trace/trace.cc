#include "lib/tool/trace/trace.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lib/tool/trace/input_limits.h"

namespace unfrag::tool {
namespace {

// The index of `value` in `values`, to which it is added if it is new.
template <typename T>
uint32_t Intern(const T& value, std::vector<T>& values, absl::flat_hash_map<T, uint32_t>& index) {
  const auto [entry, added] = index.try_emplace(value, values.size());
  if (added) values.push_back(value);
  return entry->second;
}

}  // namespace

absl::StatusOr<uint32_t> TraceBuilder::Stream(uint64_t number) {
  const uint32_t stream = Intern(number, trace_.streams, stream_index_);
  if (stream < kMaxStreams) return stream;
  return absl::InvalidArgumentError(
      absl::StrCat("more than the limit of ", kMaxStreams, " streams"));
}

uint32_t TraceBuilder::Frame(const std::string& text) {
  return Intern(text, trace_.frames, frame_index_);
}

uint32_t TraceBuilder::Stack(const std::vector<uint32_t>& frames,
                             std::optional<uint32_t> call_site) {
  if (frames.empty()) return 0;
  const uint32_t stack = Intern(frames, trace_.stacks, stack_index_);
  trace_.call_sites.resize(trace_.stacks.size(), call_site.value_or(frames.front()));
  return stack;
}

uint32_t TraceBuilder::Alloc(const Trace::Block& block) {
  const auto index = static_cast<uint32_t>(trace_.blocks.size());
  trace_.blocks.push_back(block);
  trace_.rows.push_back({Trace::Op::kAlloc, index, block.stream, block.line});
  live_bytes_ += block.bytes;
  trace_.peak_live_bytes = std::max(trace_.peak_live_bytes, live_bytes());
  return index;
}

void TraceBuilder::Use(uint32_t block, uint32_t stream, uint32_t line) {
  trace_.rows.push_back({Trace::Op::kUse, block, stream, line});
  if (stream != trace_.blocks[block].stream) trace_.blocks[block].used_elsewhere = true;
}

void TraceBuilder::Free(uint32_t block, uint32_t line) {
  trace_.rows.push_back({Trace::Op::kFree, block, trace_.blocks[block].stream, line});
  live_bytes_ -= trace_.blocks[block].bytes;
}

void TraceBuilder::Step(uint32_t line) { trace_.rows.push_back({Trace::Op::kStep, 0, 0, line}); }

void TraceBuilder::Trim(uint64_t keep_bytes, uint32_t line) {
  trace_.rows.push_back({Trace::Op::kTrim, static_cast<uint32_t>(trace_.trims.size()), 0, line});
  trace_.trims.push_back(keep_bytes);
}

}  // namespace unfrag::tool
