#ifndef UNFRAG_TESTS_MODEL_DEVICE_H_
#define UNFRAG_TESTS_MODEL_DEVICE_H_

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "tests/model/verdict.h"

namespace unfrag::model {

using OwnedEvent = std::shared_ptr<CUevent_st>;
using OwnedGraph = std::shared_ptr<CUgraphExec_st>;

// One of the driver's mappings.
struct Page {
  friend bool operator==(const Page&, const Page&) = default;

  uint64_t address = 0;
  uint64_t bytes = 0;
  uint64_t physical = 0;
};

// The program's own use of the simulated device. None of it tells the host that work has ended,
// except Drain. Any error is the program's failure.
class Device {
 public:
  explicit Device(Verdict& verdict);
  ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  uint64_t granularity() const { return granularity_; }
  uint64_t total_bytes() const { return total_bytes_; }
  uint64_t FreeBytes();
  bool ContextIsCurrent();
  // The mappings under a range, all of which must be mapped.
  std::vector<Page> PagesUnder(uint64_t address, uint64_t bytes);
  bool PeerCanWrite(uint64_t address);

  CUstream CreateStream(bool blocking);
  void DestroyStream(CUstream stream);
  // A new event after the stream's work so far.
  OwnedEvent Record(CUstream stream);
  // A null event is complete.
  void Wait(CUstream stream, const OwnedEvent& event);
  void Wait(CUstream stream, const std::vector<OwnedEvent>& events);

  void Launch(CUstream stream, uint64_t address, uint64_t bytes, unsigned access);
  void WriteByte(CUstream stream, uint64_t address, uint8_t value);
  // Reads in stream order. The next Drain compares.
  void ExpectByte(CUstream stream, uint64_t address, uint8_t value);
  void Drain();

  void BeginCapture(CUstream stream);
  OwnedGraph EndCapture(CUstream stream);
  void Replay(const OwnedGraph& graph, CUstream stream);

 private:
  Verdict& verdict_;
  CUcontext context_ = nullptr;
  size_t granularity_ = 0;
  size_t total_bytes_ = 0;
  uint8_t* bytes_read_ = nullptr;  // Pinned, so that copies to it stay queued.
  std::vector<uint8_t> bytes_expected_;
};

}  // namespace unfrag::model

#endif  // UNFRAG_TESTS_MODEL_DEVICE_H_
