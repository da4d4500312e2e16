#ifndef UNFRAG_PERF_PEERS_OUTPUT_H_
#define UNFRAG_PERF_PEERS_OUTPUT_H_

#include <string>
#include <vector>

#include "perf/peers/compare.h"

namespace unfrag::tool {

std::string ComparisonText(const Lineup& lineup, const std::vector<Comparison>& comparisons);
std::string ComparisonJson(const Lineup& lineup, const std::vector<Comparison>& comparisons);

}  // namespace unfrag::tool

#endif  // UNFRAG_PERF_PEERS_OUTPUT_H_
