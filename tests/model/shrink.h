#ifndef UNFRAG_TESTS_MODEL_SHRINK_H_
#define UNFRAG_TESTS_MODEL_SHRINK_H_

#include <string>

#include "tests/model/program.h"
#include "tests/model/runner.h"

namespace unfrag::model {

// As RunProgram, in a child process, so that a crash or a hang is a failure like any other. This
// process must not have started the driver.
std::string RunInChild(const Program& program, Tally& tally);

// A program that fails in the same way, and from which nothing more can be left out.
Program Shrink(Program program, const std::string& failure);

}  // namespace unfrag::model

#endif  // UNFRAG_TESTS_MODEL_SHRINK_H_
