#ifndef UNFRAG_TORCH_ADAPTER_FOOTPRINT_H_
#define UNFRAG_TORCH_ADAPTER_FOOTPRINT_H_

#include <map>
#include <mutex>

#include "common.h"
#include "ledger.h"
#include "pools.h"

namespace unfrag::torch_adapter {

// PyTorch's statistics on one device's physical memory. The overall figures are the core's own.
// Their split by size class and pool is sampled: when they are read, and before a trim.
class Footprint {
 public:
  Footprint(DeviceIndex device, const Pools& pools, Ledger& ledger)
      : device_(device), pools_(pools), ledger_(ledger) {}

  void Sample();
  void CountRetry();
  void CountFailure();

  void AddTo(caching::DeviceStats& stats);
  void ResetPeaks();
  void ResetTotals();

 private:
  struct Totals {
    int64_t creates = 0;
    int64_t releases = 0;
    int64_t host_waits = 0;
    int64_t retries = 0;
    int64_t failures = 0;
  };

  void SampleLocked();
  void SamplePools();
  void Reset(void (Stat::*reset)());

  const DeviceIndex device_;
  const Pools& pools_;
  Ledger& ledger_;

  std::mutex mutex_;
  unfrag_stats last_{};
  Totals totals_;
  StatArray reserved_;
  std::map<MempoolId_t, StatArray> reserved_by_pool_;
};

}  // namespace unfrag::torch_adapter

#endif  // UNFRAG_TORCH_ADAPTER_FOOTPRINT_H_
