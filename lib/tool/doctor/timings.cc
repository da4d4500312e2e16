#include "lib/tool/doctor/timings.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <set>
#include <utility>

#include "lib/tool/doctor/rig.h"

namespace unfrag::tool {
namespace {

using SortedTimes = std::array<double, kTimedCalls>;

SortedTimes TimeEach(const std::function<void(size_t)>& call) {
  SortedTimes times;
  for (size_t i = 0; i < times.size(); ++i) {
    const auto start = std::chrono::steady_clock::now();
    call(i);
    times[i] =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(times.begin(), times.end());
  return times;
}

// Takes chunks through their life twice: on an idle device, then with work queued before each step.
void TimeChunkSize(Rig& rig, CUstream stream, size_t bytes, std::vector<CallTiming>& timings) {
  const CUdeviceptr base = rig.Reserve(kTimedCalls * bytes);
  std::array<Rig::Handle, kTimedCalls> handles = {};
  const std::pair<const char*, std::function<void(size_t)>> steps[] = {
      {"cuMemCreate", [&](size_t i) { handles[i] = rig.Create(bytes); }},
      {"cuMemMap", [&](size_t i) { rig.Map(base + i * bytes, bytes, handles[i]); }},
      {"cuMemSetAccess", [&](size_t i) { rig.Grant(base + i * bytes, bytes); }},
      {"cuMemUnmap", [&](size_t i) { rig.Unmap(base + i * bytes, bytes); }},
      {"cuMemRelease", [&](size_t i) { rig.Release(handles[i]); }}};

  size_t row = timings.size();
  for (const auto& [name, call] : steps) {
    timings.push_back({name, bytes, TimeEach(call)[kTimedCalls / 2]});
  }
  for (const auto& [name, call] : steps) {
    rig.KeepBusy(stream);
    const SortedTimes times = TimeEach(call);
    rig.Await(stream);
    timings[row].busy_median_us = times[kTimedCalls / 2];
    timings[row++].busy_worst_us = times.back();
  }
}

}  // namespace

absl::StatusOr<std::vector<CallTiming>> TimeVmmCalls(const Gpu& gpu) {
  Rig rig(gpu);
  CUstream stream = rig.NewStream();
  std::set<size_t> sizes;
  for (const size_t mib : {2, 16, 64}) sizes.insert(std::max(mib << 20, rig.page()));
  std::vector<CallTiming> timings;
  for (const size_t bytes : sizes) TimeChunkSize(rig, stream, bytes, timings);
  if (!rig.status().ok()) return rig.status();
  return timings;
}

}  // namespace unfrag::tool
