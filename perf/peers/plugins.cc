#include "perf/peers/plugins.h"

#include <dlfcn.h>

#include <exception>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "lib/core/base/status.h"

namespace unfrag::tool {
namespace {

std::filesystem::path LibraryPath(const char* file) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" / file;
}

absl::StatusOr<void*> OpenLibrary(const char* file, int scope) {
  // Lazily, because the stand-in for the runtime lacks functions that are never called here.
  if (void* library = dlopen(LibraryPath(file).c_str(), RTLD_LAZY | scope)) return library;
  return absl::UnavailableError(dlerror());
}

}  // namespace

bool IsBuilt(const Plugin& plugin) { return std::filesystem::exists(LibraryPath(plugin.file)); }

absl::StatusOr<std::unique_ptr<Peer>> LoadPeer(const Gpu& gpu, const Plugin& plugin) {
  if (gpu.simulator() != nullptr) {
    // In the global scope, its functions come before those of the real runtime.
    UNFRAG_TRY(OpenLibrary("libunfrag_sim_runtime.so", RTLD_GLOBAL).status());
  }
  UNFRAG_ASSIGN(void* const library, OpenLibrary(plugin.file, RTLD_LOCAL));
  const auto make = reinterpret_cast<decltype(&unfrag_make_peer)>(dlsym(library, plugin.factory));
  if (make == nullptr) return absl::UnavailableError(dlerror());
  try {
    return std::unique_ptr<Peer>(make(gpu.ordinal(), plugin.settings));
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat(plugin.name, " did not start: ", error.what()));
  }
}

absl::StatusOr<std::unique_ptr<Peer>> LoadAdapter(const Gpu& gpu, const std::string& path) {
  // The adapter finds it by name once it is loaded.
  UNFRAG_TRY(OpenLibrary("libunfrag_c.so", RTLD_LOCAL).status());
  return LoadPeer(gpu,
                  {"the adapter", kPytorchDefault.file, path.c_str(), "unfrag_make_adapter_peer"});
}

}  // namespace unfrag::tool
