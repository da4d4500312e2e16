#include "lib/tool/replay/replay.h"

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "lib/core/base/status.h"
#include "lib/tool/replay/verifier.h"

namespace unfrag::tool {
namespace {

ReplayFailure ToFailure(const absl::Status& status) {
  ReplayFailure failure = {.message = std::string(status.message())};
  if (absl::IsResourceExhausted(status)) failure.kind = ReplayFailure::Kind::kOutOfMemory;
  if (absl::IsDataLoss(status)) failure.kind = ReplayFailure::Kind::kVerification;
  return failure;
}

class Replayer {
 public:
  Replayer(Gpu& gpu, const Trace& trace, Subject& subject, const ReplayOptions& options)
      : gpu_(gpu),
        trace_(trace),
        subject_(subject),
        options_(options),
        addresses_(trace.blocks.size()) {
    if (options.verify) verifier_.emplace(gpu, trace, options.pattern_stride);
  }

  ReplayResult Run() {
    ReplayResult result;
    absl::Status status = SetUp();
    for (; status.ok() && result.rows_done < trace_.rows.size(); result.rows_done += status.ok()) {
      if (options_.observer) options_.observer({result.rows_done, false, addresses_});
      status = RunRow(trace_.rows[result.rows_done]);
    }
    if (const Simulator* simulator = gpu_.simulator()) {
      result.counts = {.peak_physical_bytes = simulator->Counter("peak_physical_bytes"),
                       .host_waits = simulator->Counter("host_waits"),
                       .driver = simulator->Handles()};
    }
    if (options_.observer) options_.observer({result.rows_done, true, addresses_});
    if (absl::IsResourceExhausted(status)) status = WithCallSites(status);

    // Running out of memory must harm nothing, so a fault found now is the greater news.
    const absl::Status teardown = TearDown();
    if (status.ok() || (absl::IsResourceExhausted(status) && !teardown.ok())) status = teardown;
    if (!status.ok()) result.failure = ToFailure(status);
    AddSimulatorReports(gpu_, result);
    return result;
  }

 private:
  absl::Status SetUp() {
    if (const Simulator* simulator = gpu_.simulator()) {
      UNFRAG_TRY(simulator->Configure(options_.lag == Lag::kNone ? "lag=none" : "lag=step"));
    }
    while (streams_.size() < trace_.streams.size()) {
      Gpu::Owned<CUstream_st> stream;  // The first is the default stream.
      if (!streams_.empty()) {
        UNFRAG_ASSIGN(stream, gpu_.CreateStream());
      }
      UNFRAG_TRY(subject_.AttachStream(stream.get()));
      streams_.push_back(std::move(stream));
    }
    if (gpu_.simulator() != nullptr) gpu_.simulator()->reset_counters();
    return absl::OkStatus();
  }

  // The addresses in an out-of-memory error are the replay's, and mean nothing to the user.
  absl::Status WithCallSites(const absl::Status& error) const {
    std::vector<std::pair<std::string, std::string>> names;
    for (size_t block = 0; block < addresses_.size(); ++block) {
      const uint32_t stack = trace_.blocks[block].stack;
      if (addresses_[block] == nullptr || stack == 0) continue;
      names.emplace_back(absl::StrFormat("at %p\n", addresses_[block]),
                         absl::StrCat("at ", trace_.CallSite(stack), "\n"));
    }
    return {error.code(), absl::StrReplaceAll(error.message(), names)};
  }

  absl::Status TearDown() {
    absl::Status status;
    for (uint32_t block = 0; block < addresses_.size(); ++block) {
      if (addresses_[block] == nullptr) continue;
      status.Update(Free(block, streams_[trace_.blocks[block].stream].get()));
    }
    status.Update(WaitForDevice());
    for (const auto& stream : streams_) status.Update(subject_.DetachStream(stream.get()));
    return status;
  }

  absl::Status RunRow(const Trace::Row& row) {
    if (row.op == Trace::Op::kStep) {
      UNFRAG_TRY(WaitForDevice());
      subject_.MarkStep();
      return absl::OkStatus();
    }
    if (trace_.blocks[row.block].bytes == 0) return absl::OkStatus();
    CUstream stream = streams_[row.stream].get();
    UNFRAG_TRY(row.op == Trace::Op::kAlloc ? Allocate(row.block, stream)
               : row.op == Trace::Op::kUse ? Use(row.block, stream)
                                           : Free(row.block, stream));
    // The simulator ends work at once by itself.
    const bool must_wait = options_.lag == Lag::kNone && gpu_.simulator() == nullptr;
    return must_wait ? gpu_.Synchronize(stream) : absl::OkStatus();
  }

  absl::Status Allocate(uint32_t block, CUstream stream) {
    const Trace::Block& facts = trace_.blocks[block];
    UNFRAG_ASSIGN(void* const address, subject_.Allocate(facts.bytes, stream));
    if (verifier_) UNFRAG_TRY(verifier_->Add(block, address));
    addresses_[block] = address;
    UNFRAG_TRY(gpu_.LaunchWrite(address, facts.bytes, stream));
    if (verifier_) UNFRAG_TRY(verifier_->QueueWrite(block, address, stream));
    if (!facts.used_elsewhere) return absl::OkStatus();

    // Recorded now, not at the use: a later event would order more, and could hide a race.
    UNFRAG_ASSIGN(written_[block], gpu_.CreateEvent());
    return gpu_.Record(written_[block].get(), stream);
  }

  absl::Status Use(uint32_t block, CUstream stream) {
    void* const address = addresses_[block];
    UNFRAG_TRY(subject_.RecordUse(address, stream));
    if (const auto event = written_.find(block); event != written_.end() && event->second) {
      UNFRAG_TRY(gpu_.Wait(stream, event->second.get()));
    }
    UNFRAG_TRY(gpu_.LaunchRead(address, trace_.blocks[block].bytes, stream));
    return verifier_ ? verifier_->QueueRead(block, address, stream) : absl::OkStatus();
  }

  absl::Status Free(uint32_t block, CUstream stream) {
    const Trace::Block& facts = trace_.blocks[block];
    void* const address = std::exchange(addresses_[block], nullptr);
    if (facts.used_elsewhere) written_.erase(block);
    if (verifier_) {
      verifier_->Remove(address);
      UNFRAG_TRY(verifier_->QueueRead(block, address, stream));
    }
    return subject_.Free(address, facts.bytes, stream);
  }

  absl::Status WaitForDevice() {
    UNFRAG_TRY(gpu_.Synchronize());
    return verifier_ ? verifier_->CompareReads() : absl::OkStatus();
  }

  Gpu& gpu_;
  const Trace& trace_;
  Subject& subject_;
  const ReplayOptions& options_;
  std::vector<Gpu::Owned<CUstream_st>> streams_;
  std::vector<void*> addresses_;
  absl::flat_hash_map<uint32_t, Gpu::Owned<CUevent_st>> written_;  // By block.
  std::optional<Verifier> verifier_;
};

}  // namespace

ReplayResult Replay(Gpu& gpu, const Trace& trace, Subject& subject, const ReplayOptions& options) {
  return Replayer(gpu, trace, subject, options).Run();
}

void AddSimulatorReports(const Gpu& gpu, ReplayResult& result) {
  const Simulator* simulator = gpu.simulator();
  const char* first = simulator != nullptr ? simulator->report(0) : nullptr;
  if (first == nullptr) return;
  result.failure = {ReplayFailure::Kind::kSimulatorReport, first};
  if (const uint64_t count = simulator->Counter("reports"); count > 1) {
    absl::StrAppend(&result.failure->message, " (and ", count - 1, " more)");
  }
}

}  // namespace unfrag::tool
