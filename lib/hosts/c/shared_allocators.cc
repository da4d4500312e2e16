// One allocator for each device, for all the hosts in a process.

#include <unistd.h>

#include <atomic>
#include <mutex>
#include <set>

#include "absl/strings/str_cat.h"
#include "lib/hosts/c/boundary.h"
#include "unfrag/options.h"

namespace unfrag::c_abi {
namespace {

constexpr int kSharedDeviceLimit = 256;

// A lock for rare calls, which a forked child finds open even if a thread of its parent held it.
class PerProcessLock {
 public:
  void lock() {
    const pid_t self = getpid();
    while (holder_.exchange(self) == self) usleep(1000);
  }
  void unlock() { holder_ = 0; }

 private:
  std::atomic<pid_t> holder_{0};
};

struct SharedSettings {
  Options options;
  std::set<std::string> texts = {""};  // All that have been applied to `options`.
  bool in_use = false;
};

// None of these has a destructor to run at exit.
constinit std::atomic<unfrag_allocator*> shared_allocators[kSharedDeviceLimit] = {};
constinit PerProcessLock shared_settings_lock;
constinit SharedSettings* shared_settings = nullptr;

SharedSettings& LockedSharedSettings() {
  if (shared_settings == nullptr) shared_settings = new SharedSettings;
  return *shared_settings;
}

absl::Status ConfigureShared(const std::string& text) {
  const std::lock_guard lock(shared_settings_lock);
  SharedSettings& settings = LockedSharedSettings();
  Options base = settings.options;
  base.device = kSharedDeviceLimit;
  absl::StatusOr<Options> options = ParseOptions(text, base);
  if (!options.ok()) return options.status();
  if (options->device != base.device) {
    return absl::InvalidArgumentError(
        "the option \"device\" does not apply to the shared allocators: each device has its own");
  }
  if (settings.in_use) {
    if (settings.texts.contains(text)) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("too late to apply \"", text,
                     "\": set options before the first use of a shared allocator"));
  }
  settings.texts.insert(text);
  settings.options = *std::move(options);
  return absl::OkStatus();
}

absl::StatusOr<unfrag_allocator*> GetShared(int device) {
  if (unfrag_allocator* found = unfrag_shared_find(device)) return found;
  if (device < 0 || device >= kSharedDeviceLimit) {
    return absl::InvalidArgumentError(absl::StrCat(device, " is not a device ordinal"));
  }
  const std::lock_guard lock(shared_settings_lock);
  if (unfrag_allocator* found = unfrag_shared_find(device)) return found;
  SharedSettings& settings = LockedSharedSettings();
  settings.options.device = device;
  absl::StatusOr<unfrag_allocator*> made =
      NewHandle<unfrag_allocator>(Allocator::Create(settings.options));
  if (!made.ok()) return made;
  (*made)->shared = true;
  settings.in_use = true;
  shared_allocators[device].store(*made, std::memory_order_release);
  return made;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

unfrag_status unfrag_shared_configure(const char* options) {
  return Guard([&] { return ConfigureShared(TextOrEmpty(options)); });
}

unfrag_status unfrag_shared_get(int device, unfrag_allocator** allocator) {
  return GuardInto(allocator, [&] { return GetShared(device); });
}

unfrag_allocator* unfrag_shared_find(int device) {
  if (device < 0 || device >= kSharedDeviceLimit) return nullptr;
  return shared_allocators[device].load(std::memory_order_acquire);
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace unfrag::c_abi
