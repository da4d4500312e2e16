#ifndef UNFRAG_PERF_PEERS_OUTPUT_H_
#define UNFRAG_PERF_PEERS_OUTPUT_H_

#include <string>
#include <vector>

#include "perf/peers/compare.h"

namespace unfrag::perf {

std::string ComparisonText(const Lineup& lineup, const std::vector<Comparison>& comparisons);
std::string ComparisonJson(const Lineup& lineup, const std::vector<Comparison>& comparisons);

}  // namespace unfrag::perf

#endif  // UNFRAG_PERF_PEERS_OUTPUT_H_
