#include "perf/bench/bench.h"

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <stdexcept>
#include <thread>

#include "absl/strings/str_cat.h"
#include "perf/peers/cards.h"

namespace unfrag::tool {
namespace {

int64_t ReadClock(clockid_t clock) {
  timespec now = {};
  clock_gettime(clock, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace

void Bench::Add(const std::string& name, uint64_t needed_bytes, int iterations,
                std::function<void(benchmark::State&)> body) const {
  const Simulator* simulator = gpu.simulator();
  if (simulator == nullptr && Require(gpu.GetMemory()).free_bytes < needed_bytes) {
    std::fprintf(stderr, "Skipping %s: it needs %s of device memory\n", name.c_str(),
                 FormatSize(needed_bytes).c_str());
    return;
  }
  const std::string card = absl::StrCat("capacity=", CardsThatHold(needed_bytes).front());
  const auto run = [simulator, card, body = std::move(body)](benchmark::State& state) {
    if (simulator != nullptr) Require(simulator->Configure(card));
    body(state);
  };
  benchmark::RegisterBenchmark(name.c_str(), run)->Iterations(iterations)->UseManualTime();
}

std::unique_ptr<Gpu> OpenForBenchmarks(const std::string& device) {
  // The C and C++ libraries skip atomic instructions until a process starts its second thread, and
  // every CUDA process has several.
  std::thread([] {}).join();
  std::unique_ptr<Gpu> gpu = Require(Gpu::Open(device));
  if (gpu->simulator() != nullptr) Require(gpu->simulator()->Configure("lag=none"));
  return gpu;
}

void Fail(const absl::Status& status) { throw std::runtime_error(std::string(status.message())); }

std::vector<Gpu::Owned<CUstream_st>> MakeStreams(const Gpu& gpu, size_t count) {
  std::vector<Gpu::Owned<CUstream_st>> streams(1);
  while (streams.size() < count) streams.push_back(Require(gpu.CreateStream()));
  return streams;
}

UnfragPeer::UnfragPeer(const Gpu& gpu, absl::Span<const Gpu::Owned<CUstream_st>> attached,
                       const Options& options)
    : allocator_(Require(Allocator::Create(gpu.AllocatorOptions(options)))) {
  for (const auto& stream : attached) Require(allocator_->AttachStream(stream.get()));
}

void* UnfragPeer::Allocate(size_t bytes, CUstream stream) {
  const absl::StatusOr<void*> block = allocator_->Allocate(bytes, stream);
  if (block.ok()) return *block;
  if (!absl::IsResourceExhausted(block.status())) Fail(block.status());
  return nullptr;
}

void UnfragPeer::Free(void* block, size_t, CUstream) { Require(allocator_->Free(block)); }

bool UnfragPeer::RecordUse(void* block, CUstream stream) {
  Require(allocator_->RecordUse(block, stream));
  return true;
}

int64_t WallNow() { return ReadClock(CLOCK_MONOTONIC); }
int64_t ThreadNow() { return ReadClock(CLOCK_THREAD_CPUTIME_ID); }

void CompareSizes(benchmark::State& state, const std::function<double()>& few,
                  const std::function<double()>& many) {
  Samples few_times;
  Samples many_times;
  while (state.KeepRunning()) {
    few_times.Add(few());
    const double time = many();
    many_times.Add(time);
    state.SetIterationTime(time * 1e-9);
  }
  state.counters["few_ns"] = few_times.Median();
  state.counters["many_ns"] = many_times.Median();
  state.counters["slowdown"] = many_times.Median() / few_times.Median();
}

double Samples::Quantile(double fraction) {
  if (values_.empty()) Fail(absl::InternalError("nothing was measured"));
  const auto rank = static_cast<ptrdiff_t>(fraction * static_cast<double>(values_.size() - 1));
  std::nth_element(values_.begin(), values_.begin() + rank, values_.end());
  return values_[rank];
}

}  // namespace unfrag::tool
