// Writes the telemetry types as JSON. By hand, since the core depends on Abseil alone.

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "unfrag/telemetry.h"

namespace unfrag {
namespace {

constexpr uint64_t kSnapshotVersion = 1;

// The length of the well-formed UTF-8 sequence of two bytes or more at `at`, or zero.
size_t MultiByteLength(const std::string& text, size_t at) {
  const auto byte = [&](size_t i) -> unsigned {
    return at + i < text.size() ? static_cast<unsigned char>(text[at + i]) : 0;
  };
  const unsigned lead = byte(0);
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  unsigned code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0U) != 0x80) return 0;
    code = code << 6U | (byte(i) & 0x3FU);
  }
  constexpr std::array<unsigned, 5> kLeast = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code < kLeast[length] || code > 0x10FFFF || surrogate ? 0 : length;
}

std::string Json(const std::string& text) {
  std::string quoted = "\"";
  for (size_t at = 0; at < text.size();) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const size_t length = byte < 0x80 ? 1 : MultiByteLength(text, at);
    if (length == 0) {
      quoted += "\\ufffd";
    } else if (byte < 0x20 || byte == '"' || byte == '\\') {
      absl::StrAppendFormat(&quoted, "\\u%04x", byte);
    } else {
      quoted.append(text, at, length);
    }
    at += length == 0 ? 1 : length;
  }
  return quoted + "\"";
}

std::string Json(bool value) { return value ? "true" : "false"; }
std::string Json(int value) { return absl::StrCat(value); }
std::string Json(uint64_t value) { return absl::StrCat(value); }
std::string Json(const void* pointer) { return absl::StrCat(reinterpret_cast<uintptr_t>(pointer)); }
std::string Json(PoolId pool) { return Json(static_cast<uint64_t>(pool)); }
std::string Json(const Stats& stats) { return ToJson(stats); }
std::string Json(const Usage& usage) { return ToJson(usage); }

std::string Json(Snapshot::State state) {
  constexpr std::array kNames = {"live", "free", "pending", "unmapped", "asleep"};
  return Json(std::string(kNames.at(static_cast<size_t>(state))));
}

std::string Json(Event::Kind kind) {
  constexpr std::array kNames = {"allocate",      "free",     "use",     "step",        "grow",
                                 "remap",         "vacate",   "release", "stream_wait", "host_wait",
                                 "out_of_memory", "overflow", "trim",    "spill"};
  return Json(std::string(kNames.at(static_cast<size_t>(kind))));
}

template <typename Item>
std::string Json(const std::vector<Item>& items);

using JsonField = std::pair<const char*, std::string>;

std::string Object(std::initializer_list<JsonField> fields) {
  std::string text;
  for (const auto& [key, value] : fields)
    absl::StrAppend(&text, text.empty() ? "{\"" : ",\"", key, "\":", value);
  return text + "}";
}

#define UNFRAG_FIELD(name) JsonField(#name, Json(value.name))

std::string Json(const DriverCounts& value) {
  return Object({UNFRAG_FIELD(create), UNFRAG_FIELD(map), UNFRAG_FIELD(access), UNFRAG_FIELD(unmap),
                 UNFRAG_FIELD(release)});
}

std::string Json(const Block& value) {
  return Object({UNFRAG_FIELD(address), UNFRAG_FIELD(bytes), UNFRAG_FIELD(stream),
                 UNFRAG_FIELD(pool), UNFRAG_FIELD(tag), UNFRAG_FIELD(overflowed)});
}

std::string Json(const Event& value) {
  return Object({UNFRAG_FIELD(sequence), UNFRAG_FIELD(kind), UNFRAG_FIELD(address),
                 UNFRAG_FIELD(bytes), UNFRAG_FIELD(stream), UNFRAG_FIELD(pool)});
}

std::string Json(const Snapshot::Range& value) {
  return Object({UNFRAG_FIELD(address), UNFRAG_FIELD(bytes), UNFRAG_FIELD(state),
                 UNFRAG_FIELD(requested_bytes), UNFRAG_FIELD(stream), UNFRAG_FIELD(tag)});
}

std::string Json(const Snapshot::Mapping& value) {
  return Object({UNFRAG_FIELD(address), UNFRAG_FIELD(chunk), UNFRAG_FIELD(stale)});
}

std::string Json(const Snapshot::Region& value) {
  return Object({UNFRAG_FIELD(address), UNFRAG_FIELD(bytes), UNFRAG_FIELD(chunk_bytes),
                 UNFRAG_FIELD(small_blocks), UNFRAG_FIELD(ranges), UNFRAG_FIELD(mappings),
                 UNFRAG_FIELD(overflow)});
}

std::string Json(const Snapshot::Pool& value) {
  return Object({UNFRAG_FIELD(id), UNFRAG_FIELD(name), UNFRAG_FIELD(pinned), UNFRAG_FIELD(asleep),
                 UNFRAG_FIELD(regions)});
}

template <typename Item>
std::string Json(const std::vector<Item>& items) {
  const auto append = [](std::string* text, const Item& item) { *text += Json(item); };
  return absl::StrCat("[", absl::StrJoin(items, ",", append), "]");
}

}  // namespace

std::string ToJson(const Stats& value) {
  return Object({UNFRAG_FIELD(live_bytes),
                 UNFRAG_FIELD(peak_live_bytes),
                 UNFRAG_FIELD(live_blocks),
                 UNFRAG_FIELD(physical_bytes),
                 UNFRAG_FIELD(peak_physical_bytes),
                 UNFRAG_FIELD(small_chunk_bytes),
                 UNFRAG_FIELD(address_bytes),
                 UNFRAG_FIELD(stale_mappings),
                 UNFRAG_FIELD(sleeping_bytes),
                 UNFRAG_FIELD(growable_bytes),
                 UNFRAG_FIELD(dedicated_bytes),
                 UNFRAG_FIELD(exported_bytes),
                 UNFRAG_FIELD(allocations),
                 UNFRAG_FIELD(misses),
                 UNFRAG_FIELD(failures),
                 UNFRAG_FIELD(stream_waits),
                 UNFRAG_FIELD(host_waits),
                 UNFRAG_FIELD(grown_bytes),
                 UNFRAG_FIELD(remapped_bytes),
                 UNFRAG_FIELD(released_bytes),
                 UNFRAG_FIELD(driver),
                 UNFRAG_FIELD(overflow_bytes),
                 UNFRAG_FIELD(peak_overflow_bytes),
                 UNFRAG_FIELD(overflow_live_bytes),
                 UNFRAG_FIELD(overflowed_bytes),
                 UNFRAG_FIELD(spilled_bytes),
                 UNFRAG_FIELD(spilled_live_bytes)});
}

std::string ToJson(const Usage& value) {
  return Object({UNFRAG_FIELD(device_bytes), UNFRAG_FIELD(live_bytes), UNFRAG_FIELD(pending_bytes),
                 UNFRAG_FIELD(pinned_bytes), UNFRAG_FIELD(stranded_bytes), UNFRAG_FIELD(idle_bytes),
                 UNFRAG_FIELD(others_bytes), UNFRAG_FIELD(unclaimed_bytes),
                 UNFRAG_FIELD(capacity_bytes), UNFRAG_FIELD(largest_allocation_bytes)});
}

std::string ToJson(const Snapshot& value) {
  return Object({{"format", Json(std::string("unfrag-snapshot"))},
                 {"version", Json(kSnapshotVersion)},
                 UNFRAG_FIELD(device),
                 UNFRAG_FIELD(stats),
                 UNFRAG_FIELD(usage),
                 UNFRAG_FIELD(pools)});
}

#undef UNFRAG_FIELD

std::string ToJson(const std::vector<Block>& blocks) { return Json(blocks); }
std::string ToJson(const std::vector<Event>& events) { return Json(events); }

}  // namespace unfrag
