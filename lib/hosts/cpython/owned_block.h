#ifndef UNFRAG_LIB_HOSTS_CPYTHON_OWNED_BLOCK_H_
#define UNFRAG_LIB_HOSTS_CPYTHON_OWNED_BLOCK_H_

#include "lib/hosts/cpython/interpreter.h"

namespace unfrag::cpython {

// A block inside a Python object, and the objects that must outlive it. It has no constructor or
// destructor, as Python runs neither.
struct OwnedBlock {
  bool live() const { return allocator != nullptr; }

  // Keeps the object behind a stream's handle alive until the block is freed.
  bool KeepStream(PyObject* handle, PyObject* stream);
  // A second call does nothing. The allocator refuses a free on a stream in an unannounced capture;
  // such a free is postponed.
  unfrag_status Free();
  // The same for a deallocator.
  void Drop();

  unfrag_allocator* allocator;
  void* address;
  PyObject* allocator_object;  // May be null.
  PyObject* streams;           // A dict by handle, or null.
};

void RetryPostponedFrees();

// The method keep_stream(handle, stream), for an object with a member `block`.
template <typename Object>
PyObject* KeepStreamMethod(PyObject* self, PyObject* arguments) {
  PyObject* handle = nullptr;
  PyObject* stream = nullptr;
  const bool kept = PyArg_ParseTuple(arguments, "OO", &handle, &stream) &&
                    reinterpret_cast<Object*>(self)->block.KeepStream(handle, stream);
  return kept ? Py_NewRef(Py_None) : nullptr;
}

}  // namespace unfrag::cpython

#endif  // UNFRAG_LIB_HOSTS_CPYTHON_OWNED_BLOCK_H_
