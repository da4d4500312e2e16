#include "lib/tool/replay/replay.h"

#include <atomic>
#include <barrier>
#include <deque>
#include <future>
#include <vector>

#include "absl/cleanup/cleanup.h"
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

// Running out of memory must harm nothing, so a fault found after it is the greater news.
int Gravity(const absl::Status& status) {
  return status.ok() ? 0 : absl::IsResourceExhausted(status) ? 1 : 2;
}

// What the threads of a replay share.
struct Stage {
  Gpu& gpu;
  Subject& subject;
  const ReplayOptions& options;
  std::barrier<> step_end;
  std::atomic<bool> failed = false;
};

// One thread of a replay.
class Replayer {
 public:
  Replayer(Stage& stage, const Trace& trace, uint32_t thread)
      : stage_(stage), trace_(trace), thread_(thread), addresses_(trace.blocks.size()) {}

  void SetUp() { Note(Prepare()); }

  void RunRows() {
    const absl::Cleanup leave = [this] { stage_.step_end.arrive_and_drop(); };
    if (thread_ != 0) Note(gpu_.MakeCurrent());
    while (!stage_.failed && rows_done_ < trace_.rows.size()) {
      if (thread_ == 0) Observe(/*last=*/false);
      Note(RunRow(trace_.rows[rows_done_]));
      if (status_.ok()) ++rows_done_;
    }
  }

  void Observe(bool last) const {
    if (options_.observer) options_.observer({rows_done_, last, addresses_});
  }

  void TearDown() {
    if (absl::IsResourceExhausted(status_)) status_ = WithCallSites(status_);
    for (uint32_t block = 0; block < addresses_.size(); ++block) {
      if (addresses_[block] == nullptr) continue;
      Note(Free(block, streams_[trace_.blocks[block].stream].get()));
    }
    Note(WaitForDevice());
    for (const auto& stream : streams_) Note(subject_.DetachStream(stream.get()));
  }

  const absl::Status& status() const { return status_; }
  size_t rows_done() const { return rows_done_; }
  const Latencies& latencies() const { return latencies_; }

 private:
  void Note(const absl::Status& status) {
    if (status.ok()) return;
    stage_.failed = true;
    if (Gravity(status) > Gravity(status_)) status_ = status;
  }

  absl::Status Prepare() {
    if (options_.verify) {
      UNFRAG_ASSIGN(PatternKernel kernel, PatternKernel::Load(gpu_));
      verifier_.emplace(gpu_, std::move(kernel), trace_, thread_);
    }
    while (streams_.size() < trace_.streams.size()) {
      Gpu::Owned<CUstream_st> stream;  // The first thread's first is the default stream.
      if (thread_ != 0 || !streams_.empty()) {
        UNFRAG_ASSIGN(stream, gpu_.CreateStream());
      }
      UNFRAG_TRY(subject_.AttachStream(stream.get()));
      streams_.push_back(std::move(stream));
    }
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

  absl::Status EndStep() {
    stage_.step_end.arrive_and_wait();
    absl::Status status = WaitForDevice();
    if (status.ok() && thread_ == 0) subject_.MarkStep();
    stage_.step_end.arrive_and_wait();
    return status;
  }

  absl::Status RunRow(const Trace::Row& row) {
    if (row.op == Trace::Op::kStep) return EndStep();
    if (row.op == Trace::Op::kTrim) return subject_.Trim(trace_.trims[row.block]);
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
    const auto start = std::chrono::steady_clock::now();
    UNFRAG_ASSIGN(void* const address, subject_.Allocate(facts.bytes, stream));
    latencies_.Add(std::chrono::steady_clock::now() - start);
    if (verifier_) UNFRAG_TRY(verifier_->Add(block, address));
    addresses_[block] = address;
    UNFRAG_TRY(verifier_ ? verifier_->QueueWrite(block, address, stream)
                         : gpu_.LaunchWrite(address, facts.bytes, stream));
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
    return verifier_ ? verifier_->QueueCheck(block, address, stream)
                     : gpu_.LaunchRead(address, trace_.blocks[block].bytes, stream);
  }

  absl::Status Free(uint32_t block, CUstream stream) {
    const Trace::Block& facts = trace_.blocks[block];
    void* const address = std::exchange(addresses_[block], nullptr);
    if (facts.used_elsewhere) written_.erase(block);
    if (verifier_) {
      verifier_->Remove(address);
      UNFRAG_TRY(verifier_->QueueCheck(block, address, stream));
    }
    return subject_.Free(address, facts.bytes, stream);
  }

  absl::Status WaitForDevice() {
    UNFRAG_TRY(gpu_.Synchronize());
    return verifier_ ? verifier_->ReadFindings() : absl::OkStatus();
  }

  Stage& stage_;
  Gpu& gpu_ = stage_.gpu;
  Subject& subject_ = stage_.subject;
  const ReplayOptions& options_ = stage_.options;
  const Trace& trace_;
  uint32_t thread_;
  std::vector<Gpu::Owned<CUstream_st>> streams_;
  std::vector<void*> addresses_;
  absl::flat_hash_map<uint32_t, Gpu::Owned<CUevent_st>> written_;  // By block.
  std::optional<Verifier> verifier_;
  size_t rows_done_ = 0;
  absl::Status status_;
  Latencies latencies_;
};

void RunTogether(std::deque<Replayer>& replayers) {
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < replayers.size(); ++i) {
    others.push_back(std::async(std::launch::async, &Replayer::RunRows, &replayers[i]));
  }
  replayers.front().RunRows();
  for (std::future<void>& other : others) other.get();
}

}  // namespace

ReplayResult Replay(Gpu& gpu, const Trace& trace, Subject& subject, const ReplayOptions& options) {
  return Replay(gpu, absl::MakeSpan(&trace, 1), subject, options);
}

ReplayResult Replay(Gpu& gpu, absl::Span<const Trace> threads, Subject& subject,
                    const ReplayOptions& options) {
  const Simulator* simulator = gpu.simulator();
  if (simulator != nullptr)
    simulator->configure(options.lag == Lag::kNone ? "lag=none" : "lag=step");
  Stage stage = {gpu, subject, options, std::barrier(std::ssize(threads))};
  std::deque<Replayer> replayers;
  for (const Trace& trace : threads) replayers.emplace_back(stage, trace, replayers.size()).SetUp();
  if (simulator != nullptr) simulator->reset_counters();

  RunTogether(replayers);
  ReplayResult result;
  if (simulator != nullptr) {
    result.counts = {.peak_physical_bytes = simulator->Counter("peak_physical_bytes"),
                     .host_waits = simulator->Counter("host_waits"),
                     .driver = simulator->Handles()};
  }
  replayers.front().Observe(/*last=*/true);

  for (Replayer& replayer : replayers) {
    replayer.TearDown();
    result.latencies.Merge(replayer.latencies());
  }
  const auto worst = std::ranges::max_element(
      replayers, {}, [](const Replayer& replayer) { return Gravity(replayer.status()); });
  result.thread = worst - replayers.begin();
  result.rows_done = worst->rows_done();
  if (!worst->status().ok()) result.failure = ToFailure(worst->status());
  AddSimulatorReports(gpu, result);
  return result;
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
