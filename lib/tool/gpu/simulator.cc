#include "lib/tool/gpu/simulator.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "absl/strings/str_cat.h"

namespace unfrag::tool {
namespace {

constexpr const char* kSimulatorFile = "libunfrag_sim.so";
constexpr const char* kInstalledFolder = "../" UNFRAG_INSTALL_LIBDIR;

// Empty if dlopen does not find it.
std::string SimulatorPathFromLoader(int flags) {
  void* library = dlopen(kSimulatorFile, RTLD_LAZY | flags);
  link_map* entry = nullptr;
  return library != nullptr && dlinfo(library, RTLD_DI_LINKMAP, &entry) == 0 ? entry->l_name : "";
}

}  // namespace

absl::StatusOr<Simulator> Simulator::Bind(void* library) {
  Simulator controls;
  const char* missing = nullptr;
#define UNFRAG_BIND(name)                                                                         \
  controls.name = reinterpret_cast<decltype(controls.name)>(dlsym(library, "unfrag_sim_" #name)); \
  if (controls.name == nullptr) missing = "unfrag_sim_" #name;
  UNFRAG_SIMULATOR_CONTROLS(UNFRAG_BIND)
#undef UNFRAG_BIND
  if (missing == nullptr) return controls;
  return absl::UnavailableError(absl::StrCat("the library has no function ", missing));
}

absl::Status Simulator::Configure(const std::string& settings) const {
  const char* reason = configure(settings.c_str());
  return reason == nullptr ? absl::OkStatus() : absl::InvalidArgumentError(reason);
}

DriverCounts Simulator::Handles() const {
  return {.create = Counter("create"),
          .map = Counter("map"),
          .access = Counter("access"),
          .unmap = Counter("unmap"),
          .release = Counter("release")};
}

std::vector<std::string> Simulator::Reports() const {
  std::vector<std::string> reports;
  while (const char* text = report(reports.size())) reports.emplace_back(text);
  return reports;
}

absl::StatusOr<std::string> FindSimulator() {
  if (std::string path = SimulatorPathFromLoader(RTLD_NOLOAD); !path.empty()) return path;

  std::error_code error;
  const auto folder = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  for (const char* relative : {"../lib", kInstalledFolder, ".", "lib", ".."}) {
    const auto path = (folder / relative / kSimulatorFile).lexically_normal();
    if (std::filesystem::exists(path, error)) return path.string();
  }
  if (std::string path = SimulatorPathFromLoader(0); !path.empty()) return path;
  return absl::UnavailableError(absl::StrCat("the simulator, ", kSimulatorFile, ", is not in ",
                                             (folder.parent_path() / "lib").string(),
                                             ", beside the program or on the library path"));
}

}  // namespace unfrag::tool
