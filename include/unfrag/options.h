#ifndef UNFRAG_OPTIONS_H_
#define UNFRAG_OPTIONS_H_

#include <cstdint>
#include <limits>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "unfrag/policy.h"
#include "unfrag/types.h"

namespace unfrag {

// When freed memory may pass to another stream, or be unmapped. Its own stream may always reuse it.
enum class Reuse {
  // After every attached stream has passed the free. Tolerates uses that were never declared.
  kAfterAllStreams,
  // After the block's own stream and those named to RecordUse have passed the free.
  kAfterDeclaredStreams,
  // Only after a trim, or the host wait that comes before running out of memory.
  kSameStream,
};

// Lets the allocator choose: 4 MiB, or 2 MiB on a device under 16 GiB or with a slack up to 5%.
inline constexpr uint64_t kAutomaticChunkBytes = (uint64_t{16} << 20) - 1;
// Lets the allocator choose a cap that this machine can spare now: overflow=on.
inline constexpr uint64_t kAutomaticOverflowBytes = kUnlimited - 1;

// The comment on each field starts with its name for ParseOptions.
struct Options {
  // device: the CUDA device ordinal.
  int device = 0;
  // budget: the most physical memory to hold.
  uint64_t budget_bytes = kUnlimited;
  // headroom: device memory to leave free for others.
  uint64_t headroom_bytes = 0;
  // chunk: the unit in which memory for blocks over 1 MiB is created and moved. Rounded up to the
  // driver's granularity. The default is "auto".
  uint64_t chunk_bytes = kAutomaticChunkBytes;

  // slack: grow, rather than remap, while within this fraction above the peak live bytes.
  double slack = 0.15;
  // wait_slack: grow, rather than make a stream wait, while within this fraction. By default,
  // "unlimited", no stream waits while the device has room.
  double wait_slack = std::numeric_limits<double>::infinity();
  // release_threshold: give free chunks back while holding more than this.
  uint64_t release_threshold_bytes = kUnlimited;
  // Replaces the three settings above.
  std::shared_ptr<Policy> policy;

  // remap: when off, a miss neither moves nor releases chunks. For comparisons.
  bool remap = true;
  // stream_waits: when off, the host waits instead. For kernels that spin on each other.
  bool stream_waits = true;
  // reuse: all_streams, declared_streams or same_stream.
  Reuse reuse = Reuse::kAfterAllStreams;

  // history: how many of the latest events to keep.
  uint64_t history_events = 0;
  // trace: a file to record a trace in; "%p" stands for the process id and "%d" for the device.
  // If empty, the environment variable UNFRAG_TRACE.
  std::string trace_path;
  // driver: the driver library to load. If empty, the environment variable UNFRAG_DRIVER, or else
  // libcuda.so.1.
  std::string driver_path;

  // overflow: the most host memory to take for blocks that the device has no room for. Zero turns
  // that off. See docs/overflow.md.
  uint64_t overflow_bytes = 0;
  // budget and headroom, as parts of the device. The stricter of a size and a part applies.
  double budget_fraction = 1;
  double headroom_fraction = 0;
};

// Applies settings such as "budget=24GiB,overflow=on" or "headroom:5%" to `base`.
absl::StatusOr<Options> ParseOptions(const std::string& text, Options base = {});

// Reads "24GiB", "1.5 gb" or plain bytes. GB means GiB, as on a GPU's label.
absl::StatusOr<uint64_t> ParseSize(const std::string& text);

// Reads "15%" or "0.15".
absl::StatusOr<double> ParseFraction(const std::string& text);

// Writes "512 B" or "1.50 GiB".
std::string FormatSize(uint64_t bytes);

}  // namespace unfrag

#endif  // UNFRAG_OPTIONS_H_
