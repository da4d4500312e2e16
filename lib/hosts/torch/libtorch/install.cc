#include <strings.h>

#include <cstdlib>

#include "allocator.h"
#include "unfrag/libtorch.h"

namespace unfrag {

bool InstallInLibtorch(const char* options) {
  torch_adapter::Check(unfrag_shared_configure(options));
  const char* variable = std::getenv("UNFRAG");
  for (const char* off : {"0", "off", "false", "no", "none"}) {
    if (variable != nullptr && strcasecmp(variable, off) == 0) return false;
  }
  TORCH_CHECK(unfrag_shared_configure(variable) == UNFRAG_OK,
              "in the environment variable UNFRAG: ", unfrag_last_error());
  torch_adapter::Allocator::Install(/*optional=*/false);
  return true;
}

}  // namespace unfrag
