// The native half of unfrag.Block.

#ifndef UNFRAG_LIB_HOSTS_CPYTHON_LEASE_H_
#define UNFRAG_LIB_HOSTS_CPYTHON_LEASE_H_

#include "lib/hosts/cpython/interpreter.h"

namespace unfrag::cpython {

// Adds the type Lease, and the functions that make one.
bool AddLeases(PyObject* module);

}  // namespace unfrag::cpython

#endif  // UNFRAG_LIB_HOSTS_CPYTHON_LEASE_H_
