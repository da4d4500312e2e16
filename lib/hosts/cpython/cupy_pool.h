// The native half of CuPy's default pool. The other half is unfrag/_cupy_pool.py, which is called
// for all that is rare.

#ifndef UNFRAG_LIB_HOSTS_CPYTHON_CUPY_POOL_H_
#define UNFRAG_LIB_HOSTS_CPYTHON_CUPY_POOL_H_

#include "lib/hosts/cpython/interpreter.h"

namespace unfrag::cpython {

// Adds the functions whose names start with "cupy_". None of this imports CuPy.
bool AddCupyPool(PyObject* module);

}  // namespace unfrag::cpython

#endif  // UNFRAG_LIB_HOSTS_CPYTHON_CUPY_POOL_H_
