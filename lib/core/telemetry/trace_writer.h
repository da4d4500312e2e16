#ifndef UNFRAG_LIB_CORE_TELEMETRY_TRACE_WRITER_H_
#define UNFRAG_LIB_CORE_TELEMETRY_TRACE_WRITER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/core/base/file_descriptor.h"
#include "unfrag/telemetry.h"

namespace unfrag::internal {

// Writes the trace format of docs/traces.md. Each row goes out at once: the rows before a crash
// are the ones that matter.
class TraceWriter {
 public:
  // If another allocator is writing to the file, takes a name with the process and device added.
  static absl::StatusOr<std::unique_ptr<TraceWriter>> Open(const std::string& pattern, int device);

  void Write(const Event& event);
  // Follows a refusal: the most that the allocator could hold then, for a replay to fail in.
  void WriteCapacity(uint64_t bytes);

 private:
  explicit TraceWriter(FileDescriptor file) : file_(std::move(file)) {}

  uint64_t NumberOf(Stream stream);
  bool Append(const std::string& text);

  FileDescriptor file_;
  uint64_t next_block_ = 0;
  absl::flat_hash_map<uint64_t, uint64_t> block_at_;
  absl::flat_hash_map<Stream, uint64_t> streams_;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_TELEMETRY_TRACE_WRITER_H_
