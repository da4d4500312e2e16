#include "lib/sim/base/settings.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace unfrag::sim {
namespace {

constexpr uint64_t kLargestSize = uint64_t{1} << 50;

std::optional<uint64_t> ParseSize(absl::string_view text) {
  double unit = 1;
  if (!absl::ConsumeSuffix(&text, "ib")) absl::ConsumeSuffix(&text, "b");
  const size_t power = text.empty() ? text.npos : absl::string_view("kmgt").find(text.back());
  if (power != text.npos) {
    unit = static_cast<double>(uint64_t{1} << (10 * (power + 1)));
    text.remove_suffix(1);
  }
  double number = 0;
  if (!absl::SimpleAtod(text, &number)) return std::nullopt;
  if (!(number >= 0 && number * unit <= static_cast<double>(kLargestSize))) return std::nullopt;
  return static_cast<uint64_t>(number * unit);
}

template <uint64_t Settings::*kField>
bool SetSize(Settings& settings, absl::string_view value) {
  const std::optional<uint64_t> size = ParseSize(value);
  settings.*kField = size.value_or(0);
  return size.has_value();
}

bool SetGranularity(Settings& settings, absl::string_view value) {
  return SetSize<&Settings::granularity>(settings, value) &&
         std::has_single_bit(settings.granularity) && settings.granularity >= 4096;
}

template <uint64_t Settings::*kField, uint64_t kLeast, uint64_t kMost>
bool SetNumber(Settings& settings, absl::string_view value) {
  uint64_t& number = settings.*kField;
  return absl::SimpleAtoi(value, &number) && std::clamp(number, kLeast, kMost) == number;
}

template <bool Settings::*kField>
bool SetFlag(Settings& settings, absl::string_view value) {
  return absl::SimpleAtob(value, &(settings.*kField));
}

template <Support Settings::*kField>
bool SetSupport(Settings& settings, absl::string_view value) {
  bool yes = false;
  const bool is_flag = absl::SimpleAtob(value, &yes);
  settings.*kField = !is_flag ? Support::kRefused : yes ? Support::kYes : Support::kNo;
  return is_flag || value == "refused";
}

bool SetLag(Settings& settings, absl::string_view value) {
  settings.lag = value == "step";
  return settings.lag || value == "none";
}

bool SetVmmWaits(Settings& settings, absl::string_view value) {
  bool yes = false;
  const bool is_flag = absl::SimpleAtob(value, &yes);
  settings.vmm_waits = !is_flag ? VmmWaits::kAll : yes ? VmmWaits::kDocumented : VmmWaits::kNone;
  return is_flag || value == "all";
}

struct Setting {
  const char* name;
  bool (*set)(Settings&, absl::string_view);
  const char* expected;
};

constexpr const char* kASize = "a size up to 1024TiB, such as 24GiB";
constexpr const char* kAFlag = "yes or no";
constexpr const char* kASupport = "yes, no or refused";
constexpr Setting kSettings[] = {
    {"devices", SetNumber<&Settings::devices, 0, kMaxDevices>, "a number from 0 to 16"},
    {"capacity", SetSize<&Settings::capacity>, kASize},
    {"reclaimable", SetSize<&Settings::reclaimable>, kASize},
    {"taken", SetSize<&Settings::taken>, kASize},
    {"page_tables", SetSize<&Settings::page_tables>, kASize},
    {"host_capacity", SetSize<&Settings::host_capacity>, kASize},
    {"host_chunks", SetSupport<&Settings::host_chunks>, kASupport},
    {"numa_nodes", SetNumber<&Settings::numa_nodes, 0, 64>, "a number from 0 to 64"},
    {"granularity", SetGranularity, "a power of two, at least 4KiB"},
    {"address_space", SetSize<&Settings::address_space>, kASize},
    {"max_reservation", SetSize<&Settings::max_reservation>, kASize},
    {"driver_version", SetNumber<&Settings::driver_version, 1000, 99999>, "a number such as 12040"},
    {"vmm", SetSupport<&Settings::vmm>, kASupport},
    {"fabric", SetSupport<&Settings::fabric>, kASupport},
    {"rdma", SetSupport<&Settings::rdma>, kASupport},
    {"posix_fd", SetSupport<&Settings::posix_fd>, kASupport},
    {"peers", SetFlag<&Settings::peers>, kAFlag},
    {"lag", SetLag, "none or step"},
    {"slow_events", SetFlag<&Settings::slow_events>, kAFlag},
    {"vmm_waits", SetVmmWaits, "yes, no or all"},
    {"vmm_sleep_us", SetNumber<&Settings::vmm_sleep_us, 0, 60'000'000>, "0 to 60000000"},
    {"print_reports", SetFlag<&Settings::print_reports>, kAFlag},
};

std::string SettingNames() {
  return absl::StrJoin(kSettings, ", ",
                       [](std::string* out, const Setting& setting) { *out += setting.name; });
}

}  // namespace

std::string Settings::Apply(absl::string_view text) {
  Settings changed = *this;
  const std::string lower = absl::AsciiStrToLower(text);
  for (absl::string_view item : absl::StrSplit(lower, ',', absl::SkipWhitespace())) {
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(item, absl::MaxSplits('=', 1));
    const absl::string_view name = absl::StripAsciiWhitespace(parts.first);
    const absl::string_view value = absl::StripAsciiWhitespace(parts.second);
    const auto* setting = std::find_if(std::begin(kSettings), std::end(kSettings),
                                       [&](const Setting& known) { return name == known.name; });
    if (setting == std::end(kSettings)) {
      return absl::StrCat("unknown simulator setting '", name, "'; known: ", SettingNames());
    }
    if (!setting->set(changed, value)) {
      return absl::StrCat("simulator setting ", name, " is '", value, "'; expected ",
                          setting->expected);
    }
  }
  *this = changed;
  return "";
}

}  // namespace unfrag::sim
