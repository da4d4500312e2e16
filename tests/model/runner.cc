// A program's start, course and end.

#include "tests/model/runner.h"

#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "lib/tool/gpu/simulator.h"
#include "unfrag/sim.h"

namespace unfrag::model {
namespace {

// No policy may break a promise, however it changes its mind.
class ErraticPolicy final : public Policy {
 public:
  Decision Decide(const Figures& figures) noexcept override {
    const auto mark = [&] {
      const std::array<uint64_t, 4> marks = {0, figures.live_bytes, figures.physical_bytes,
                                             kUnlimited};
      return marks[random_() % marks.size()];
    };
    return {mark(), mark(), mark()};
  }

 private:
  std::mt19937 random_;
};

}  // namespace

std::string RunProgram(const Program& program, Tally& tally) {
  unfrag_sim_reset();
  unfrag_sim_configure("capacity=96MiB");
  if (const char* error = unfrag_sim_configure(absl::StrJoin(program.machine, ",").c_str())) {
    return error;
  }
  Verdict verdict;
  unfrag_sim_pause();
  Runner(program, verdict, tally).Run();
  unfrag_sim_resume();
  return verdict.failure();
}

Runner::Runner(const Program& program, Verdict& verdict, Tally& tally)
    : program_(program), verdict_(verdict), tally_(tally), device_(verdict) {}

void Runner::Run() {
  constexpr size_t kFullCheckEvery = 16;
  Start();
  for (size_t i = 0; i < program_.operations.size() && verdict_.ok(); ++i) {
    const Operation& op = program_.operations[i];
    disturbed_ = false;
    empty_claims_ = 0;
    if (Dispatch(op)) {
      ++tally_.operations[op.kind];
      CheckCounters();
    }
    if (disturbed_ || i % kFullCheckEvery == 0) CheckEverything();
  }
  Calm();
  unfrag_sim_set_hook(nullptr, nullptr);
  if (verdict_.ok()) CheckEverything();
  if (verdict_.ok()) EndCapture({});
  while (verdict_.ok() && EndShare({})) {
  }
  if (verdict_.ok() && !program_.abandon) GiveEverythingBack();
  if (verdict_.ok()) DestroyAllocator();
}

void Runner::Start() {
  const absl::StatusOr<Options> options = ParseOptions(absl::StrJoin(program_.options, ","));
  if (!Succeeded(options.status())) return;
  options_ = *options;
  options_.driver_path = tool::FindSimulator().value();
  if (program_.erratic_policy) options_.policy = std::make_shared<ErraticPolicy>();
  auto allocator = Allocator::Create(options_);
  if (!Succeeded(allocator.status())) return;
  allocator_ = *std::move(allocator);
  NoteForeignHandles();
  if (program_.unseen_work) allocator_->ExpectUnseenWork();
  expects_unseen_work_ = program_.unseen_work;
  spares_unseen_readers_ = program_.unseen_work && options_.reuse != Reuse::kAfterDeclaredStreams;

  for (const std::string& setting : program_.machine) {
    addresses_limited_ |=
        absl::StartsWith(setting, "address_space") || absl::StartsWith(setting, "max_reservation");
  }
  pools_[0] = &model_.pools.emplace_back();
  streams_[1].handle = CU_STREAM_PER_THREAD;
  for (uint64_t slot = kFirstCreatedStream; slot < kStreamSlots; ++slot) {
    streams_[slot] = {.handle = device_.CreateStream(/*blocking=*/false), .blocking = false};
  }
  unseen_.handle = device_.CreateStream(/*blocking=*/false);
  unfrag_sim_set_hook([](const char* function,
                         void* self) { static_cast<Runner*>(self)->BeforeDriverCall(function); },
                      this);
}

bool Runner::Dispatch(const Operation& op) {
  constexpr std::array kMethods = {
#define UNFRAG_METHOD(method, ...) &Runner::method,
      UNFRAG_MODEL_OPERATIONS(UNFRAG_METHOD)
#undef UNFRAG_METHOD
  };
  const bool names_stream = (Operation::kTraits[op.kind].fields & Operation::kStream) != 0;
  if (names_stream && IsBarred(streams_[op.stream])) return false;
  return (this->*kMethods[op.kind])(op);
}

// With everything freed, the whole device must be there to allocate, and a trim must leave nothing.
void Runner::GiveEverythingBack() {
  for (Graph& graph : graphs_) Discard(graph);
  for (uint64_t slot = 0; slot < kBlockSlots; ++slot) Free({.block = slot});
  for (uint64_t slot = 1; slot < kPoolSlots; ++slot) {
    ReleasePool({.pool = slot});
    DestroyBuffer({.pool = slot});
  }
  UNFRAG_EXPECT(verdict_, model_.blocks.empty());
  TakeMemory({});
  AllocateLargest({.block = kFirstPlainBlock, .value = 1});
  Trim({});
  CheckCounters();
  CheckEverything();
  UNFRAG_EXPECT_EQ(verdict_, unfrag_sim_counter("physical_bytes"), 0);
  UNFRAG_EXPECT_EQ(verdict_, unfrag_sim_counter("reserved_bytes"), 0);
}

void Runner::DestroyAllocator() {
  const Stats stats = allocator_->GetStats();
  tally_.remapped_bytes += stats.remapped_bytes;
  tally_.stream_waits += stats.stream_waits;
  tally_.host_waits += stats.host_waits;
  tally_.out_of_memory += stats.failures;

  allocator_.reset();
  model_ = {};
  graphs_ = {};
  for (uint64_t slot = kFirstCreatedStream; slot < kStreamSlots; ++slot) {
    device_.DestroyStream(streams_[slot].handle);
  }
  device_.DestroyStream(unseen_.handle);
  streams_ = {};
  device_.Drain();
  for (const char* counter : {"reports", "physical_bytes", "host_bytes", "handles", "mappings",
                              "reservations", "events", "streams", "graphs"}) {
    UNFRAG_EXPECT(verdict_, unfrag_sim_counter(counter) == 0, counter);
  }
}

uint64_t Runner::WholeChunks(uint64_t bytes, uint64_t chunk) const {
  if (chunk == 0) chunk = device_.granularity();
  return (bytes + chunk - 1) / chunk * chunk;
}

}  // namespace unfrag::model
