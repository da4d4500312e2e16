#include "tests/model/generator.h"

#include <algorithm>
#include <initializer_list>
#include <random>
#include <type_traits>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"

namespace unfrag::model {
namespace {

constexpr uint64_t kMiB = 1 << 20;

class Generator {
 public:
  explicit Generator(absl::Span<const uint8_t> bytes) : bytes_(bytes) {}

  Program Generate() {
    ChooseMachine();
    ChooseOptions();
    ChooseMix();
    for (uint64_t stream = 0; stream < kStreamSlots; ++stream) {
      if (!OneIn(3)) program_.operations.push_back({.kind = Operation::kAttach, .stream = stream});
    }
    const bool repeats = OneIn(4);
    const bool has_graphs = OneIn(3);
    while (!bytes_.empty()) {
      if (has_graphs && OneIn(48)) AddGraph();
      if (repeats && OneIn(32)) AddIterations();
      program_.operations.push_back(NextOperation());
    }
    return program_;
  }

 private:
  uint64_t Below(uint64_t end) {
    uint64_t value = 0;
    for (uint64_t rest = end - 1; rest != 0 && !bytes_.empty(); rest >>= 8) {
      value = value << 8 | bytes_.front();
      bytes_.remove_prefix(1);
    }
    return value % end;
  }
  bool OneIn(uint64_t count) { return Below(count) == count - 1; }
  template <typename Value = uint64_t>
  Value Pick(std::initializer_list<std::type_identity_t<Value>> values) {
    return values.begin()[Below(values.size())];
  }
  void Sometimes(uint64_t one_in, std::vector<std::string>& settings, const std::string& setting) {
    if (OneIn(one_in)) settings.push_back(setting);
  }

  // The device is small, so that programs spend much of their time at its limit.
  void ChooseMachine() {
    capacity_ = kMiB * Pick({24, 48, 63, 96, 160});
    std::vector<std::string>& machine = program_.machine;
    machine = {absl::StrCat("capacity=", capacity_ / kMiB, "MiB"), "devices=2"};
    Sometimes(4, machine, OneIn(2) ? "granularity=512KiB" : "granularity=4MiB");
    Sometimes(8, machine, "lag=none");
    Sometimes(3, machine, "slow_events=yes");
    Sometimes(8, machine, "max_reservation=192MiB");
    Sometimes(12, machine, "address_space=512MiB");
    Sometimes(8, machine, "rdma=refused");
    Sometimes(8, machine, "fabric=yes");
    Sometimes(8, machine, "driver_version=12000");
  }

  void ChooseOptions() {
    std::vector<std::string>& options = program_.options;
    options = {OneIn(3) ? "chunk=auto" : absl::StrCat("chunk=", Pick({2, 4, 4, 6, 8, 16}), "MiB")};
    Sometimes(2, options, OneIn(4) ? "reuse=same_stream" : "reuse=declared_streams");
    Sometimes(2, options, OneIn(4) ? "slack=200%" : "slack=0");
    Sometimes(2, options, "wait_slack=0");
    Sometimes(6, options, "stream_waits=off");
    Sometimes(12, options, "remap=off");
    Sometimes(6, options, absl::StrCat("budget=", capacity_ * 3 / 4));
    Sometimes(6, options, "headroom=5MiB");
    Sometimes(6, options, absl::StrCat("release_threshold=", capacity_ / 4 * Below(3)));
    Sometimes(6, options, "history=64");
    if (program_.machine.back() != "driver_version=12000")
      Sometimes(4, options, absl::StrCat("overflow=", capacity_ / 2));
    program_.unseen_work = OneIn(3);
    program_.erratic_policy = OneIn(6);
    program_.abandon = OneIn(5);
  }

  // Each program leaves out some operations and favours others. A host wait hides most mistakes in
  // stream order, so it matters that many programs have hardly any.
  void ChooseMix() {
    for (int kind = 0; kind < Operation::kKinds; ++kind) {
      const bool vital = kind == Operation::kAllocate || kind == Operation::kFree ||
                         kind == Operation::kEndCapture;
      // After one of these, no memory passes between streams without a host wait.
      const bool lasting = kind == Operation::kAttachForeign || kind == Operation::kJoinRaw;
      const uint64_t factor = lasting ? uint64_t{OneIn(6)} : Pick({0, 0, 1, 1, 1, 3});
      total_weight_ += Operation::kTraits[kind].weight * (vital ? 1 : factor);
      weight_through_[kind] = total_weight_;
    }
    blocks_ = kFirstPlainBlock + Pick({4, 8, 16, 32, kBlockSlots - kFirstPlainBlock});
    streams_ = Pick({2, 3, 4, kStreamSlots, kStreamSlots});
    largest_ = capacity_ / Pick({2, 4, 8, 16});
  }

  uint64_t BlockSize() {
    switch (Below(8)) {
      case 0:
        return 1 + Below(4096);
      case 1:
        return 4096 * (1 + Below(256));
      case 2:
        return kMiB * Pick({1, 2, 4, 8}) + 512 * Below(3) - 512;
      case 3:
      case 4:
        return kMiB * (1 + Below(largest_ / kMiB));
      default:
        return largest_ / 256 * (1 + Below(256));
    }
  }

  // The next slot that is probably in use, or probably not, so that few operations are skipped.
  uint64_t BlockSlot(bool in_use) {
    uint64_t slot = Below(blocks_);
    if (in_use && slot < kFirstPlainBlock) return slot;
    for (uint64_t tries = blocks_; tries > 0; --tries, slot = (slot + 1) % blocks_) {
      if (slot >= kFirstPlainBlock && in_use_[slot] == in_use) break;
    }
    return slot;
  }

  uint64_t PoolSlot(Operation::Kind kind) {
    switch (kind) {
      case Operation::kAllocate:
      case Operation::kAllocateSync:
      case Operation::kAllocateOnHost:
        return OneIn(3) ? 1 + Below(kFirstBufferPool - 1) : 0;
      case Operation::kAllocateAt:
        return 1 + Below(kFirstGraphPool - 1);
      case Operation::kBeginCapture:
        return kFirstGraphPool + Below(kFirstBufferPool - kFirstGraphPool);
      case Operation::kCreateBuffer:
      case Operation::kResizeBuffer:
      case Operation::kDestroyBuffer:
        return kFirstBufferPool + Below(kPoolSlots - kFirstBufferPool);
      case Operation::kSleep:
      case Operation::kWake:
        return 1 + Below(kPoolSlots - 1);
      default:
        return 1 + Below(kFirstBufferPool - 1);
    }
  }

  uint64_t Size(Operation::Kind kind) {
    switch (kind) {
      case Operation::kReserve:
      case Operation::kSetBudget:
        return capacity_ / 16 * (4 + Below(16));
      case Operation::kTrim:
      case Operation::kTakeMemory:
      case Operation::kTakeMeanwhile:
        return OneIn(2) ? 0 : capacity_ / 32 * Below(20);
      case Operation::kCreateBuffer:
        return OneIn(6) ? kMiB : capacity_;
      default:
        return OneIn(32) ? 0 : BlockSize();
    }
  }

  // The same blocks over and over, so that the allocator is warm. The later iterations
  // change streams and alignments, and have anything at all happen in them.
  void AddIterations() {
    constexpr uint64_t kCalmIterations = 5;
    std::vector<Operation> iteration;
    AddFreesOfAll(program_.operations);
    const uint64_t pool = OneIn(4) ? 1 : 0;
    const uint64_t most_live = Pick({3, 5, 8, 12});
    for (uint64_t rows = 16 + Below(48); rows > 0; --rows) {
      const bool full = static_cast<uint64_t>(absl::c_count(in_use_, true)) >= most_live;
      if (OneIn(4))
        iteration.push_back(Make(OneIn(2) ? Operation::kUse : Operation::kUseUndeclared));
      iteration.push_back(Make(full || OneIn(4) ? Operation::kFree : Operation::kAllocate));
      if (iteration.back().kind == Operation::kAllocate && OneIn(2)) iteration.back().pool = pool;
    }
    AddFreesOfAll(iteration);
    const uint64_t iterations = kCalmIterations + Below(8);
    for (uint64_t done = 0; done < iterations; ++done) {
      for (Operation op : iteration) {
        if (done >= kCalmIterations && OneIn(8)) Disturb(op);
        program_.operations.push_back(op);
      }
    }
  }

  // A capture, and then launches while the blocks around the graph come and go. Operations drawn
  // one by one seldom line up like this.
  void AddGraph() {
    using enum Operation::Kind;
    std::vector<Operation>& operations = program_.operations;
    const Operation begin = Make(kBeginCapture);
    const Operation end = Make(kEndCapture);
    operations.push_back({.kind = kAttach, .stream = begin.stream});
    operations.push_back(begin);
    std::vector<uint64_t> read;
    for (uint64_t rows = 2 + Below(10); rows > 0; --rows) {
      const Operation::Kind join = Drawn(kJoinRaw) ? kJoinRaw : kJoinCapture;
      Operation op = Make(Pick<Operation::Kind>({kAllocate, kAllocate, kFree, kUseInGraph, join}));
      if (op.kind == kUseInGraph) read.push_back(op.block);
      if (op.kind == kAllocate && OneIn(2)) op.stream = begin.stream;
      if (op.kind == kJoinRaw) operations.push_back({.kind = kDetach, .stream = op.stream});
      operations.push_back(op);
    }
    operations.push_back(end);
    for (const uint64_t slot : read) {
      if (OneIn(4)) continue;
      in_use_[slot] = false;
      operations.push_back({.kind = kFree, .block = slot});
    }
    for (uint64_t rows = Below(32); rows > 0; --rows) {
      Operation op = Make(Pick<Operation::Kind>({kAllocate, kAllocate, kFree, kFree, kReplayGraph,
                                                 kReplayGraph, kFinishStream, NextKind()}));
      if (op.kind == kReplayGraph || op.kind == kDestroyGraph) op.value = end.value;
      if (op.kind == kAllocate && OneIn(3)) op.pool = begin.pool;
      operations.push_back(op);
    }
  }

  void AddFreesOfAll(std::vector<Operation>& operations) {
    for (uint64_t slot = kFirstPlainBlock; slot < blocks_; ++slot) {
      if (!std::exchange(in_use_[slot], false)) continue;
      operations.push_back({.kind = Operation::kFree, .block = slot});
    }
  }

  // Seldom by another block, which would make the iteration a new one.
  void Disturb(Operation& op) {
    if (op.kind == Operation::kAllocate && OneIn(2)) {
      op.stream = Below(kStreamSlots);
      op.value = OneIn(2) ? Below(26) : 0;
    } else if (const Operation::Kind kind = NextKind(); kind > Operation::kAllocate || OneIn(16)) {
      program_.operations.push_back(Make(kind));
    }
  }

  bool Drawn(Operation::Kind kind) const {
    return weight_through_[kind] > weight_through_[kind - 1];
  }

  Operation NextOperation() { return Make(NextKind()); }

  Operation::Kind NextKind() {
    const uint64_t draw = Below(total_weight_);
    return static_cast<Operation::Kind>(absl::c_upper_bound(weight_through_, draw) -
                                        weight_through_.begin());
  }

  Operation Make(Operation::Kind kind) {
    const bool allocates = kind <= Operation::kAllocateLargest;
    const bool frees = !allocates && kind <= Operation::kFreeAndTrim;
    const int fields = Operation::kTraits[kind].fields;
    Operation next = {.kind = kind};
    if (fields & Operation::kBlock) next.block = BlockSlot(!allocates);
    if (fields & Operation::kStream) next.stream = kStreamSlots - 1 - Below(streams_);
    if (fields & Operation::kPool) next.pool = PoolSlot(kind);
    if (fields & Operation::kBytes) next.bytes = Size(kind);
    if (fields & Operation::kValue) next.value = Below(256);
    if (fields & Operation::kNth) next.nth = Below(kind == Operation::kFailCall ? 200 : 6);
    if (kind == Operation::kAllocate) next.value = next.value < 26 ? next.value : 0;
    if (allocates || frees) in_use_[next.block] = allocates;
    return next;
  }

  absl::Span<const uint8_t> bytes_;
  Program program_;
  uint64_t capacity_ = 0;
  uint64_t largest_ = 0;
  uint64_t blocks_ = 0;
  uint64_t streams_ = 0;
  uint64_t total_weight_ = 0;
  std::array<uint64_t, Operation::kKinds> weight_through_ = {};
  std::array<bool, kBlockSlots> in_use_ = {};
};

}  // namespace

Program ProgramFromBytes(absl::Span<const uint8_t> bytes) { return Generator(bytes).Generate(); }

Program ProgramFromSeed(uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<uint8_t> bytes(size_t{2048} << random() % 5);
  std::generate(bytes.begin(), bytes.end(), random);
  return ProgramFromBytes(bytes);
}

}  // namespace unfrag::model
