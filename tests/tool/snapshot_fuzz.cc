#include <sstream>

#include "lib/tool/report/address_map.h"
#include "tests/tool/fuzz_checks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr uint8_t kPickleStart = 0x80;
  if (size == 0 || (data[0] != kPickleStart && data[0] != '{')) return 0;
  std::istringstream file(std::string(data, data + size));
  const auto recording = unfrag::tool::ReadRecording(file, "fuzz");
  unfrag::tool::CheckReading(recording, "fuzz");
  // The report draws a recorded state as the file has it.
  if (recording.ok() && recording->state) unfrag::tool::MapAddresses(*recording->state);
  return 0;
}
