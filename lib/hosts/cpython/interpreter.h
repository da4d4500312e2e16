// The few conveniences over Python's C API that the extension needs. As in that API, a null or
// false result means that an exception is set, and callers hold the interpreter's lock.

#ifndef UNFRAG_LIB_HOSTS_CPYTHON_INTERPRETER_H_
#define UNFRAG_LIB_HOSTS_CPYTHON_INTERPRETER_H_

#include <Python.h>

#include <memory>

#include "unfrag/c_api.h"

namespace unfrag::cpython {

struct DropReference {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, DropReference>;

// For every call that may wait for the device: a callback on a stream may be waiting for the lock.
template <typename Call>
unfrag_status WithoutInterpreterLock(Call call) {
  PyThreadState* const thread = PyEval_SaveThread();
  const unfrag_status status = call();
  PyEval_RestoreThread(thread);
  return status;
}

// Raises the package's exception for `status`. Returns null.
inline PyObject* Raise(unfrag_status status, const char* text) {
  // The import may collect garbage, and a failed free would replace the allocator's text.
  const Reference copy(PyBytes_FromString(text));
  const Reference errors(copy ? PyImport_ImportModule("unfrag._errors") : nullptr);
  const Reference error(
      errors ? PyObject_CallMethod(errors.get(), "from_status", "iO", status, copy.get())
             : nullptr);
  if (error) PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error.get());
  return nullptr;
}

inline bool Check(unfrag_status status) {
  if (status != UNFRAG_OK) Raise(status, unfrag_last_error());
  return status == UNFRAG_OK;
}

// For deallocators: they cannot raise, and an exception may be on its way up.
template <typename Action>
void RunUnraisable(Action action) {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  if (!action()) PyErr_WriteUnraisable(nullptr);
  PyErr_Restore(type, value, traceback);
}

// Ends an instance of a type that was made at run time, and is not garbage-collected.
inline void DeleteInstance(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  PyObject_Free(self);
  Py_DECREF(type);
}

template <typename Function>
void* Slot(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace unfrag::cpython

#endif  // UNFRAG_LIB_HOSTS_CPYTHON_INTERPRETER_H_
