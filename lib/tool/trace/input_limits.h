// The most that the readers accept. docs/traces.md lists these for users.

#ifndef UNFRAG_LIB_TOOL_TRACE_INPUT_LIMITS_H_
#define UNFRAG_LIB_TOOL_TRACE_INPUT_LIMITS_H_

#include <cstddef>
#include <cstdint>

namespace unfrag::tool {

inline constexpr uint64_t kMaxInputBytes = uint64_t{4} << 30;  // After unpacking.
inline constexpr uint32_t kMaxRows = 25'000'000;               // Lines, or snapshot events.
inline constexpr size_t kMaxLineBytes = size_t{1} << 20;
inline constexpr size_t kMaxStreams = 4096;
inline constexpr size_t kMaxNesting = 100;

// A gzip file is a bomb once it has given this many bytes at more than this ratio.
inline constexpr uint64_t kBombBytes = uint64_t{64} << 20;
inline constexpr uint64_t kBombRatio = 250;

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_TRACE_INPUT_LIMITS_H_
