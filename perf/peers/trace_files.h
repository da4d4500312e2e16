#ifndef UNFRAG_PERF_PEERS_TRACE_FILES_H_
#define UNFRAG_PERF_PEERS_TRACE_FILES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace unfrag::tool {

struct TraceFile {
  std::string path;
  std::string name;  // Without its folder or a trace's suffix.
};

// A folder stands for the *.csv, *.csv.gz and *.pickle files in it, by name. No paths stand for the
// checkout's sample traces, or for nothing if the program has been moved away from them.
absl::StatusOr<std::vector<TraceFile>> ListTraceFiles(std::vector<std::string> paths);

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_PEERS_TRACE_FILES_H_
