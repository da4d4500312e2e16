#ifndef UNFRAG_LIB_SIM_MEMORY_CONTENTS_H_
#define UNFRAG_LIB_SIM_MEMORY_CONTENTS_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "lib/sim/base/interval_map.h"
#include "lib/sim/memory/bytes.h"
#include "lib/sim/memory/shared_file.h"

namespace unfrag::sim {

// The bytes of one physical allocation: intervals while it is private, a file once it is shared.
class Contents {
 public:
  void Write(uint64_t offset, Run run) {
    if (file_) return file_->Write(offset, run);
    const uint64_t end = offset + run.size;
    runs_.Assign(offset, end, {offset, std::move(run)});
  }

  // Appends to `out`.
  void Read(uint64_t offset, uint64_t size, Bytes& out) const {
    if (file_) return file_->Read(offset, size, out);
    uint64_t next = offset;
    const auto poison_up_to = [&](uint64_t end) {
      if (next < end) out.push_back({.size = end - next, .word = kPoison * 0x01010101U});
    };
    runs_.ForEach(offset, offset + size, [&](uint64_t begin, uint64_t end, const Placed& placed) {
      poison_up_to(begin);
      out.push_back(placed.Slice(begin, end));
      next = end;
    });
    poison_up_to(offset + size);
  }

  void MoveTo(std::unique_ptr<SharedFile> file) {
    file_ = std::move(file);
    runs_.ForEach(0, UINT64_MAX, [&](uint64_t begin, uint64_t end, const Placed& placed) {
      file_->Write(begin, placed.Slice(begin, end));
    });
    runs_.Clear();
  }

  const SharedFile* file() const { return file_.get(); }

 private:
  struct Placed {
    uint64_t offset;
    Run run;

    Run Slice(uint64_t begin, uint64_t end) const { return run.Slice(begin - offset, end - begin); }
  };

  IntervalMap<Placed> runs_;
  std::unique_ptr<SharedFile> file_;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_MEMORY_CONTENTS_H_
