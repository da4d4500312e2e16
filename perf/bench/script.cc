#include "perf/bench/script.h"

#include <cmath>

#include "absl/container/btree_map.h"

namespace unfrag::tool {

uint64_t DrawSize(std::mt19937_64& random, uint64_t least, uint64_t most) {
  const double fraction = std::ldexp(static_cast<double>(random() >> 11), -53);
  const double span = static_cast<double>(most) / static_cast<double>(least);
  return static_cast<uint64_t>(static_cast<double>(least) * std::pow(span, fraction));
}

Script MakeChurn(uint32_t live, uint64_t least_bytes, uint64_t most_bytes, uint16_t stream) {
  // Too many for a branch predictor to learn.
  Script script = {.slots = live, .streams = stream + size_t{1}, .pairs = 1 << 16};
  std::mt19937_64 random(stream);
  const auto allocation = [&](uint32_t slot) -> Script::Call {
    return {slot, stream, Trace::Op::kAlloc, DrawSize(random, least_bytes, most_bytes)};
  };
  for (uint32_t slot = 0; slot < live; ++slot) script.opening.push_back(allocation(slot));
  for (size_t i = 0; i < script.pairs; ++i) {
    const auto slot = static_cast<uint32_t>(random() % live);
    script.round.push_back({slot, stream, Trace::Op::kFree});
    script.round.push_back(allocation(slot));
  }
  return script;
}

Script MakeScript(const Trace& trace) {
  Script script = {.streams = trace.streams.size()};
  absl::btree_map<uint32_t, uint32_t> slot_of_live;
  std::vector<uint32_t> vacant;  // Reusing slots keeps the player's own cache misses few.
  for (const Trace::Row& row : trace.rows) {
    if (row.op == Trace::Op::kStep || row.op == Trace::Op::kTrim) continue;
    if (trace.blocks[row.block].bytes == 0) continue;
    Script::Call call = {.stream = static_cast<uint16_t>(row.stream), .op = row.op};
    if (row.op == Trace::Op::kAlloc) {
      if (vacant.empty()) vacant.push_back(script.slots++);
      slot_of_live[row.block] = vacant.back();
      vacant.pop_back();
      call.bytes = trace.blocks[row.block].bytes;
      ++script.pairs;
    }
    call.slot = slot_of_live[row.block];
    if (row.op == Trace::Op::kFree) {
      vacant.push_back(call.slot);
      slot_of_live.erase(row.block);
    }
    script.round.push_back(call);
  }
  for (const auto& [block, slot] : slot_of_live) {
    script.round.push_back(
        {slot, static_cast<uint16_t>(trace.blocks[block].stream), Trace::Op::kFree});
  }
  return script;
}

Player::Player(const Script& script, Peer& peer, absl::Span<const Gpu::Owned<CUstream_st>> streams)
    : script_(script), peer_(peer), slots_(script.slots) {
  for (const auto& stream : streams) streams_.push_back(stream.get());
  Play(script.opening);
}

Player::~Player() {
  for (const Script::Call& call : script_.opening) {
    if (slots_[call.slot] != nullptr) peer_.Free(slots_[call.slot], 0, streams_[call.stream]);
  }
}

// Not inlined, so that the same machine code calls every allocator.
[[gnu::noinline]] void Player::Play(absl::Span<const Script::Call> calls) {
  for (const Script::Call& call : calls) {
    void*& block = slots_[call.slot];
    if (call.op == Trace::Op::kAlloc) {
      block = peer_.Allocate(call.bytes, streams_[call.stream]);
      if (block == nullptr) Fail(absl::ResourceExhaustedError("out of device memory"));
    } else if (call.op == Trace::Op::kFree) {
      peer_.Free(block, 0, streams_[call.stream]);
    } else {
      peer_.RecordUse(block, streams_[call.stream]);
    }
  }
}

void Player::WarmUp() {
  constexpr int kWarmUpRounds = 3;
  for (int i = 0; i < kWarmUpRounds; ++i) PlayRound();
}

double Player::TimeRound() {
  const int64_t start = ThreadNow();
  PlayRound();
  return static_cast<double>(ThreadNow() - start) / static_cast<double>(script_.pairs);
}

}  // namespace unfrag::tool
