// Memory snapshots, from their parsed form. An error says where in the snapshot it lies.

#ifndef UNFRAG_LIB_TOOL_TRACE_SNAPSHOTS_H_
#define UNFRAG_LIB_TOOL_TRACE_SNAPSHOTS_H_

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "lib/tool/trace/document.h"
#include "lib/tool/trace/recording.h"

namespace unfrag::tool {

// What torch.cuda.memory._dump_snapshot writes, or torch.cuda.memory_snapshot returns.
absl::StatusOr<Recording> ReadTorchSnapshot(const Document& document, const ReadOptions& options);

// What ToJson(const Snapshot&) writes.
absl::StatusOr<Recording> ReadUnfragSnapshot(const Document& document);

// Says of an error that it lies in `list[index]`.
inline absl::Status InItem(absl::string_view list, size_t index, const absl::Status& status) {
  if (status.ok()) return status;
  return absl::InvalidArgumentError(absl::StrCat(list, "[", index, "]: ", status.message()));
}

}  // namespace unfrag::tool

#endif  // UNFRAG_LIB_TOOL_TRACE_SNAPSHOTS_H_
