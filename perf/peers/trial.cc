#include "perf/peers/trial.h"

#include <algorithm>
#include <map>
#include <set>

#include "lib/core/base/status.h"
#include "lib/tool/replay/run.h"
#include "perf/peers/driver_pool.h"

namespace unfrag::tool {
namespace {

class PeerSubject final : public Subject {
 public:
  PeerSubject(const Gpu& gpu, Peer& peer) : gpu_(gpu), peer_(peer) {}

  absl::StatusOr<void*> Allocate(uint64_t bytes, CUstream stream) override {
    if (void* block = peer_.Allocate(bytes, stream)) return block;
    return absl::ResourceExhaustedError("out of memory");
  }

  absl::Status RecordUse(void* block, CUstream stream) override {
    if (!peer_.RecordUse(block, stream)) users_[block].insert(stream);
    return absl::OkStatus();
  }

  absl::Status Free(void* block, uint64_t bytes, CUstream stream) override {
    if (auto users = users_.extract(block)) {
      UNFRAG_ASSIGN(const auto event, gpu_.CreateEvent());
      for (CUstream user : users.mapped()) {
        UNFRAG_TRY(gpu_.Record(event.get(), user));
        UNFRAG_TRY(gpu_.Wait(stream, event.get()));
      }
    }
    peer_.Free(block, bytes, stream);
    return absl::OkStatus();
  }

  // No peer can keep a part of its cache.
  absl::Status Trim(uint64_t /*keep_bytes*/) override {
    peer_.Trim();
    return absl::OkStatus();
  }

 private:
  const Gpu& gpu_;
  Peer& peer_;
  std::map<void*, std::set<CUstream>> users_;  // Those that the peer does not track.
};

// Leaves about `capacity` free, for the rest of the process. Returns what is free.
absl::StatusOr<uint64_t> LimitDevice(const Gpu& gpu, uint64_t capacity) {
  if (const Simulator* simulator = gpu.simulator()) {
    UNFRAG_TRY(simulator->Configure(absl::StrCat("capacity=", capacity)));
  }
  UNFRAG_ASSIGN(Gpu::Memory memory, gpu.GetMemory());
  if (memory.free_bytes > capacity) {
    CUdeviceptr ballast = 0;
    UNFRAG_TRY(gpu.Check(UNFRAG_CUDA(gpu, cuMemAlloc)(&ballast, memory.free_bytes - capacity),
                         "cuMemAlloc"));
    UNFRAG_ASSIGN(memory, gpu.GetMemory());
  }
  return memory.free_bytes;
}

// The stream waits that the replay loop makes itself.
uint64_t CountUses(const Trace& trace, size_t rows) {
  return std::ranges::count_if(absl::MakeSpan(trace.rows).first(rows), [&](const Trace::Row& row) {
    return row.op == Trace::Op::kUse && trace.blocks[row.block].used_elsewhere &&
           trace.blocks[row.block].bytes > 0;
  });
}

// `trial` has its capacity.
absl::Status ReplayInto(Trial& trial, Gpu& gpu, const Trace& trace, Subject& subject, Lag lag) {
  const Simulator* simulator = gpu.simulator();
  uint64_t least_free = trial.capacity_bytes;
  const auto observe = [&](const ReplayPosition& position) {
    if (simulator == nullptr) {
      if (const auto memory = gpu.GetMemory(); memory.ok()) {
        least_free = std::min<uint64_t>(least_free, memory->free_bytes);
      }
    } else if (position.last) {
      trial.stream_waits =
          simulator->Counter("stream_waits") - CountUses(trace, position.rows_done);
    }
  };
  const ReplayResult result = Replay(gpu, trace, subject, {.lag = lag, .observer = observe});
  if (result.failure && result.failure->kind != ReplayFailure::Kind::kOutOfMemory) {
    return absl::InternalError(result.failure->message);
  }
  static_cast<ReplayCounts&>(trial) = result.counts;
  if (simulator == nullptr) trial.peak_physical_bytes = trial.capacity_bytes - least_free;
  trial.completed = !result.failure;
  return absl::OkStatus();
}

absl::StatusOr<Trial> RunTrialHere(const Entrant& entrant, const Trace& trace,
                                   const TrialSettings& settings) {
  UNFRAG_ASSIGN(const std::unique_ptr<Gpu> gpu, Gpu::Open(settings.device));
  Trial trial;
  UNFRAG_ASSIGN(trial.capacity_bytes, LimitDevice(*gpu, settings.capacity_bytes));

  if (entrant.kind == Entrant::Kind::kUnfrag) {
    UNFRAG_ASSIGN(const Options options, ParseOptions(entrant.unfrag_options));
    UNFRAG_ASSIGN(const auto allocator, Allocator::Create(gpu->AllocatorOptions(options)));
    UnfragSubject subject(*allocator);
    UNFRAG_TRY(ReplayInto(trial, *gpu, trace, subject, settings.lag));
    return trial;
  }
  const Plugin& plugin = settings.roomy ? entrant.plugin : entrant.plugin_when_limited;
  UNFRAG_ASSIGN(std::unique_ptr<Peer> owned, entrant.kind == Entrant::Kind::kPlugin
                                                 ? LoadPeer(*gpu, plugin)
                                                 : MakeDriverPool(*gpu));
  // Never destroyed: PyTorch's destructor would wait on streams that are gone by then.
  Peer& peer = *owned.release();
  trial.version = FixedText(peer.Version());
  PeerSubject subject(*gpu, peer);
  UNFRAG_TRY(ReplayInto(trial, *gpu, trace, subject, settings.lag));
  return trial;
}

}  // namespace

absl::StatusOr<DeviceFacts> ProbeDevice(const std::string& device) {
  return RunInChild<DeviceFacts>([&]() -> absl::StatusOr<DeviceFacts> {
    UNFRAG_ASSIGN(const std::unique_ptr<Gpu> gpu, Gpu::Open(device));
    UNFRAG_ASSIGN(const Gpu::Memory memory, gpu->GetMemory());
    return DeviceFacts{FixedText(gpu->id()), FixedText(gpu->name()), gpu->simulator() != nullptr,
                       memory.free_bytes};
  });
}

absl::StatusOr<Trial> RunTrial(const Entrant& entrant, const Trace& trace,
                               const TrialSettings& settings) {
  return RunInChild<Trial>([&] { return RunTrialHere(entrant, trace, settings); });
}

}  // namespace unfrag::tool
