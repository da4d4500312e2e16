// Runs the model test on programs that libFuzzer makes up. A failure is printed as a trace.

#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "tests/model/generator.h"
#include "tests/model/runner.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const unfrag::model::Program program = unfrag::model::ProgramFromBytes({data, size});
  unfrag::model::Tally tally;
  const std::string failure = RunProgram(program, tally);
  if (failure.empty()) return 0;
  std::cerr << failure << "\n\n" << ToText(program);
  std::abort();
}
