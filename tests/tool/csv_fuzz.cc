#include <sstream>

#include "lib/tool/trace/csv_trace.h"
#include "tests/tool/fuzz_checks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::istringstream file(std::string(data, data + size));
  unfrag::tool::Input input(file);
  unfrag::tool::CheckReading(unfrag::tool::ReadCsvTrace(input, "fuzz"), "fuzz");
  return 0;
}
