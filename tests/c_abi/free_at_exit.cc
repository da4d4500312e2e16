// Uses the C ABI from a static destructor, which runs after the thread's own storage and after the
// library's later statics are gone. Passes by exiting with status 0 and no output.

#include <cstdlib>
#include <cstring>

#include "unfrag/c_api.h"
#include "unfrag/sim.h"

namespace {

struct FreedAtExit {
  void* before_shutdown = nullptr;
  void* after_shutdown = nullptr;

  ~FreedAtExit() {
    unfrag_allocator* allocator = nullptr;
    if (unfrag_shared_get(0, &allocator) != UNFRAG_OK) std::_Exit(1);
    if (unfrag_free(allocator, before_shutdown) != UNFRAG_OK) std::_Exit(2);
    if (unfrag_shared_configure("colour=red") != UNFRAG_INVALID_ARGUMENT) std::_Exit(3);
    if (std::strstr(unfrag_last_error(), "colour") == nullptr) std::_Exit(4);
    unfrag_sim_shutdown();
    const unfrag_status status = unfrag_free(allocator, after_shutdown);
    if (status != UNFRAG_OK && status != UNFRAG_UNAVAILABLE) std::_Exit(5);
  }
} blocks;

}  // namespace

int main() {
  unfrag_allocator* allocator = nullptr;
  const bool as_expected =
      unfrag_shared_configure("driver=libunfrag_sim.so") == UNFRAG_OK &&
      unfrag_shared_get(-1, &allocator) != UNFRAG_OK &&  // The error text is in use before exit.
      unfrag_shared_get(0, &allocator) == UNFRAG_OK &&
      unfrag_allocate(allocator, 1000, nullptr, nullptr, &blocks.before_shutdown) == UNFRAG_OK &&
      unfrag_allocate(allocator, 1000, nullptr, nullptr, &blocks.after_shutdown) == UNFRAG_OK;
  return as_expected ? 0 : 6;
}
