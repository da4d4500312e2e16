#include <sstream>

#include "perf/trace/csv_trace.h"
#include "tests/tool/fuzz_checks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::istringstream file(std::string(data, data + size));
  unfrag::perf::Input input(file);
  unfrag::perf::CheckReading(unfrag::perf::ReadCsvTrace(input, "fuzz"), "fuzz");
  return 0;
}
