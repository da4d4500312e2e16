// The whole C++ API. The C ABI is in unfrag/c_api.h.

#ifndef UNFRAG_UNFRAG_H_
#define UNFRAG_UNFRAG_H_

#include "unfrag/allocator.h"        // IWYU pragma: export
#include "unfrag/growable_buffer.h"  // IWYU pragma: export
#include "unfrag/sharing.h"          // IWYU pragma: export
#include "unfrag/sleep.h"            // IWYU pragma: export
#include "unfrag/version.h"          // IWYU pragma: export

#endif  // UNFRAG_UNFRAG_H_
