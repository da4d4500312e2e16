// What the `data.mem` of a CuPy array is under unfrag.

#ifndef UNFRAG_LIB_HOSTS_CPYTHON_CUPY_MEMORY_H_
#define UNFRAG_LIB_HOSTS_CPYTHON_CUPY_MEMORY_H_

#include "lib/hosts/cpython/cupy_account.h"
#include "lib/hosts/cpython/interpreter.h"

namespace unfrag::cpython {

// Derives the type from `base`, which is cupy.cuda.BaseMemory. Returns a new reference to it.
PyObject* DefineCupyMemory(PyObject* base);

// Takes over a block whose `bytes` are counted as used in `account`. It is freed even on failure.
Reference NewCupyMemory(CupyAccount& account, int device, void* address, uint64_t bytes);

// From now on, each free calls `report(stage, device, bytes, address, id)` before and after.
void ReportCupyFrees(PyObject* report);

}  // namespace unfrag::cpython

#endif  // UNFRAG_LIB_HOSTS_CPYTHON_CUPY_MEMORY_H_
