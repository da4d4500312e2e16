#ifndef UNFRAG_TESTS_MODEL_GENERATOR_H_
#define UNFRAG_TESTS_MODEL_GENERATOR_H_

#include <cstdint>

#include "absl/types/span.h"
#include "tests/model/program.h"

namespace unfrag::model {

// Any bytes make a program; more bytes make a longer one.
Program ProgramFromBytes(absl::Span<const uint8_t> bytes);
Program ProgramFromSeed(uint64_t seed);

}  // namespace unfrag::model

#endif  // UNFRAG_TESTS_MODEL_GENERATOR_H_
