#include "lib/sim/memory/page_table.h"

#include "absl/strings/str_format.h"

namespace unfrag::sim {
namespace {

bool Allows(const Mapping& mapping, const Touch& touch) {
  return (touch.writes ? mapping.writers : mapping.readers)[touch.device];
}

const char* Verb(bool writes) { return writes ? "writes" : "reads"; }

std::string Describe(const Touch& touch, const char* problem) {
  return absl::StrFormat("device %d %s %s, %s", touch.device, Verb(touch.writes),
                         RangeText(touch.address, touch.size), problem);
}

}  // namespace

CUresult PageTable::CheckCopy(const Touch& touch) {
  const Mapping* first = nullptr;
  const Mapping* forbidden = nullptr;
  bool one_reservation = true;
  bool one_side = true;
  const bool mapped = Walk(touch.address, touch.size, [&](Mapping& mapping, uint64_t, uint64_t) {
    if (first == nullptr) first = &mapping;
    if (!Allows(mapping, touch)) forbidden = &mapping;
    one_reservation &= mapping.reservation == first->reservation;
    one_side &= mapping.allocation->on_device() == first->allocation->on_device();
  });
  if (!mapped) return ledger_.Breach(34, Describe(touch, "not all of them mapped"));
  if (!one_reservation) return ledger_.Breach(34, Describe(touch, "across reservations"));
  if (!one_side) return ledger_.Breach(80, Describe(touch, "across device and host chunks"));
  if (forbidden == nullptr) return CUDA_SUCCESS;
  if (!forbidden->allocation->on_device() || forbidden->allocation->device() == touch.device) {
    return ledger_.Breach(34, Describe(touch, "without access"));
  }
  return ledger_.Breach(35, Describe(touch, "on another device, without access or a Peer copy"));
}

CUresult PageTable::CheckKernel(const Touch& touch) {
  bool allowed = true;
  const bool mapped = Walk(touch.address, touch.size, [&](Mapping& mapping, uint64_t, uint64_t) {
    allowed &= Allows(mapping, touch);
  });
  if (!mapped) return ledger_.Fault(32, Describe(touch, "not all of them mapped"));
  return allowed ? CUDA_SUCCESS : ledger_.Fault(20, Describe(touch, "without access"));
}

void PageTable::Record(const Touch& touch, Point work) {
  bool reported = false;
  uint64_t address = touch.address;
  Walk(touch.address, touch.size, [&](Mapping& mapping, uint64_t offset, uint64_t length) {
    const auto superseded = [&](Point use) { return use.timeline == work.timeline || use.Seen(); };
    std::erase_if(mapping.uses, superseded);
    mapping.uses.push_back(work);

    const auto race = mapping.allocation->races.Access(work, offset, offset + length, touch.writes);
    if (race && !std::exchange(reported, true)) {
      ledger_.Breach(
          22, absl::StrFormat("race: stream %d %s %s, but is not ordered after work on stream %d "
                              "that %s the physical byte behind %s",
                              work.timeline->stream_id, Verb(touch.writes),
                              RangeText(touch.address, touch.size), race->other_stream_id,
                              Verb(race->other_writes), Hex(address + race->offset - offset)));
    }
    address += length;
  });
}

void PageTable::Write(uint64_t address, const Run& run) {
  uint64_t written = 0;
  Walk(address, run.size, [&](Mapping& mapping, uint64_t offset, uint64_t length) {
    mapping.allocation->contents.Write(offset, run.Slice(written, length));
    written += length;
  });
}

void PageTable::Write(uint64_t address, const Bytes& bytes) {
  for (const Run& run : bytes) {
    Write(address, run);
    address += run.size;
  }
}

Bytes PageTable::Read(uint64_t address, uint64_t size) {
  Bytes bytes;
  Walk(address, size, [&](Mapping& mapping, uint64_t offset, uint64_t length) {
    mapping.allocation->contents.Read(offset, length, bytes);
  });
  return bytes;
}

}  // namespace unfrag::sim
