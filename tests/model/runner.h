#ifndef UNFRAG_TESTS_MODEL_RUNNER_H_
#define UNFRAG_TESTS_MODEL_RUNNER_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tests/model/device.h"
#include "tests/model/model.h"
#include "tests/model/program.h"
#include "tests/model/verdict.h"
#include "unfrag/allocator.h"

namespace unfrag::model {

// What programs have reached, to show that a clean run means something.
struct Tally {
  std::array<uint64_t, Operation::kKinds> operations = {};  // Those that were not skipped.
  uint64_t remapped_bytes = 0;
  uint64_t stream_waits = 0;
  uint64_t host_waits = 0;
  uint64_t out_of_memory = 0;
  uint64_t disturbed_calls = 0;
  uint64_t evictions = 0;
  uint64_t reserve_uses = 0;
  uint64_t scratch_reuses = 0;
  uint64_t workspace_reuses = 0;
  uint64_t launches_over_freed_blocks = 0;
};

// Runs a program on a fresh simulator. Returns what went wrong, or nothing.
std::string RunProgram(const Program& program, Tally& tally);

// Acts as a correct but careless host: it orders its work no more than the allocator's contract
// demands. So each race or early unmap that the simulator reports is the allocator's.
class Runner {
 public:
  Runner(const Program& program, Verdict& verdict, Tally& tally);
  void Run();

 private:
  using Code = absl::StatusCode;
  struct Graph {
    OwnedGraph executable;
    PoolModel* pool = nullptr;
    bool pins = false;
    std::shared_ptr<GraphModel> model;
  };
  struct Capture {
    StreamModel* origin = nullptr;
    Graph graph;
  };
  struct Import {
    std::unique_ptr<ImportedBlock> imported;
    BlockModel* block = nullptr;
  };

  // Each returns false if it was skipped.
#define UNFRAG_DECLARE(method, ...) bool method(const Operation& op);
  UNFRAG_MODEL_OPERATIONS(UNFRAG_DECLARE)
#undef UNFRAG_DECLARE

  // --- runner.cc ---
  void Start();
  bool Dispatch(const Operation& op);
  void GiveEverythingBack();
  void DestroyAllocator();

  // --- disturbances.cc ---
  // Only calls made through this meet faults and company.
  absl::Status Call(absl::FunctionRef<absl::Status()> call);
  // The same for calls that do not touch the blocks that another thread may free meanwhile.
  absl::Status CallInCompany(absl::FunctionRef<absl::Status()> call);
  // Before clean-up that has no later chance, and so can get past only a passing fault.
  void CalmLastingFaults();
  void Calm();
  // Whether the call under way has met one already.
  bool MetFault() const;
  void Arm(const char* function, uint64_t nth, uint64_t count, uint64_t variant);
  void BeforeDriverCall(const char* function);

  // --- checks.cc ---
  // These say whether the call succeeded. A disturbed call may fail in any way.
  bool Succeeded(const absl::Status& status, Code expected = Code::kOk);
  // Promise 4: running out is wrong if `bytes` of new chunks were within reach.
  bool Granted(const absl::Status& status, uint64_t bytes, Code expected = Code::kOk,
               Reach reach = {});
  uint64_t ReserveBytes() const;
  uint64_t Capacity(Reach reach = {});
  uint64_t ImmovableBytes(Reach reach = {});
  uint64_t ChunkSizeAt(const void* address);
  uint64_t BytesWithinReach(Reach reach = {});
  // Whether a request that fits may yet fail, wait, or go elsewhere.
  bool Hindered() const { return disturbed_ || capture_ || addresses_limited_; }
  // Whether a request has had to evict or overflow, leaving out `overflowed` bytes.
  bool RanShort(uint64_t overflowed = 0) const;
  void CheckLastResorts(uint64_t bytes, uint64_t alignment);
  void TakePages(Extent& extent, const PoolModel& pool);
  void CheckPages(const Extent& extent);
  void CheckSnapshot(const Snapshot& snapshot);
  void CheckOverflow(const BlockModel& block);
  void CheckCounters();
  void CheckEverything();
  void NoteForeignHandles();
  void CheckTrimmed(uint64_t keep);

  // --- blocks.cc ---
  BlockModel& Enter(const Operation& op, const Extent& extent, BlockModel::Kind kind,
                    PoolModel& pool);
  void Write(BlockModel& block, StreamModel& stream, uint64_t from);
  void Read(BlockModel& block, StreamModel& stream, uint64_t address);
  bool MayTouch(const BlockModel* block, const StreamModel& stream) const;
  PoolModel& NamedPool(const Operation& op);
  bool IsVacant(uint64_t slot) const;
  BlockModel* Freeable(uint64_t slot) const;
  // `release` is the call that frees. `heir` may use the memory next without waiting.
  void Release(uint64_t slot, StreamUse heir, absl::FunctionRef<absl::Status()> release,
               Code expected = Code::kOk);
  void ReadLastTime(BlockModel& block);

  // --- pools.cc ---
  PoolModel* GeneralPool(uint64_t slot) const;
  bool IsBarred(const StreamModel& stream) const;
  void ForEachExtent(PoolModel& pool, absl::FunctionRef<void(Extent&)> visit);

  // --- graphs.cc ---
  bool Join(uint64_t slot);
  bool IsOrdinary(const BlockModel& block) const;
  void Discard(Graph& graph);
  void DiscardGraphsWith(PoolModel& pool);
  // For new memory, before its first write. What a graph touches may go only to the stream that it
  // was left to, which must then see to the order itself.
  void TakeFromGraphs(const BlockModel& block, StreamModel& stream);
  void TakeScratch(const BlockModel& block, const StreamModel* taker);
  void LeaveToGraphs(const BlockModel& block, StreamUse heir);
  void ForgetFlushedWorkspaces();

  // --- unseen_work.cc ---
  void PayUnseenDebts(StreamModel& stream);

  // --- evictor.cc ---
  bool Evict(const Shortage& shortage, uint64_t variant);
  std::optional<uint64_t> Victim() const;

  uint64_t WholeChunks(uint64_t bytes, uint64_t chunk = 0) const;

  const Program& program_;
  Verdict& verdict_;
  Tally& tally_;
  Device device_;
  Options options_;
  std::unique_ptr<Allocator> allocator_;

  Model model_;
  std::array<StreamModel, kStreamSlots> streams_;
  StreamModel unseen_;  // The allocator is never told of it.
  std::array<PoolModel*, kPoolSlots> pools_ = {};
  std::array<BlockModel*, kBlockSlots> blocks_ = {};
  std::array<Graph, 3> graphs_;
  std::optional<Capture> capture_;
  uint64_t captures_ = 0;
  std::vector<Import> imports_;
  uint8_t last_mark_ = 0;
  bool peer_enabled_ = false;
  bool addresses_limited_ = false;
  // The allocator was asked to, or has met a stream that is no more than a name.
  bool expects_unseen_work_ = false;
  bool spares_unseen_readers_ = false;

  std::optional<EvictorId> evictor_;
  bool evictor_helps_ = false;
  bool evicting_ = false;
  bool evicted_ = false;
  uint64_t empty_claims_ = 0;
  uint64_t evictions_before_request_ = 0;
  uint64_t plain_request_ = 0;  // The size of one that is under way.

  uint64_t physical_bytes_ = 0;  // These three as of the last operation.
  uint64_t host_waits_ = 0;
  uint64_t reservations_ = 0;
  Stats foreign_;  // What the driver counts beyond the allocator's own.

  bool disturbed_ = false;    // Whether the last call met a fault, another thread or process.
  uint64_t taken_bytes_ = 0;  // By another process.
  uint64_t armed_failures_ = 0;
  int64_t failures_met_ = 0;  // By earlier calls.
  bool in_company_ = false;
  std::optional<Operation> meanwhile_;
};

}  // namespace unfrag::model

#endif  // UNFRAG_TESTS_MODEL_RUNNER_H_
