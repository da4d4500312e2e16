// The parts of the Python package that run for every allocation. unfrag/_native.py loads it.

#include "lib/hosts/cpython/cupy_pool.h"
#include "lib/hosts/cpython/interpreter.h"
#include "lib/hosts/cpython/lease.h"

PyMODINIT_FUNC PyInit_unfrag_python() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "unfrag_python", nullptr, -1};
  unfrag::cpython::Reference module(PyModule_Create(&definition));
  const bool complete = module && unfrag::cpython::AddLeases(module.get()) &&
                        unfrag::cpython::AddCupyPool(module.get());
  return complete ? module.release() : nullptr;
}
