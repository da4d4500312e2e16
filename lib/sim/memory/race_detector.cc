#include "lib/sim/memory/race_detector.h"

namespace unfrag::sim {

std::optional<RaceDetector::Race> RaceDetector::Access(Point work, uint64_t begin, uint64_t end,
                                                       bool writes) {
  std::erase_if(footprints_, [](const Footprint& footprint) { return footprint.last.Seen(); });

  std::optional<Race> race;
  Footprint* own = nullptr;
  for (Footprint& footprint : footprints_) {
    Timeline* const other = footprint.last.timeline;
    if (other == work.timeline) own = &footprint;
    if (work.timeline->Follows(footprint.last)) continue;
    const auto check = [&](const IntervalMap<uint64_t>& accesses, bool other_writes) {
      accesses.ForEach(begin, end, [&](uint64_t offset, uint64_t /*end*/, uint64_t position) {
        if (race || work.timeline->Follows({other, position})) return;
        race = Race{offset, other->stream_id, other_writes};
      });
    };
    check(footprint.writes, true);
    if (writes) check(footprint.reads, false);
  }

  if (own == nullptr) own = &footprints_.emplace_back();
  own->last = work;
  (writes ? own->writes : own->reads).Assign(begin, end, work.position);
  return race;
}

}  // namespace unfrag::sim
