#include "lib/hosts/cpython/lease.h"

#include <optional>

#include "lib/hosts/cpython/owned_block.h"

namespace unfrag::cpython {
namespace {

// Like a weakref.finalize, it frees its block when it is called, or else with its last reference.
struct Lease {
  PyObject head;
  OwnedBlock block;
  size_t size;
};

PyTypeObject* lease_type = nullptr;
PyObject* converters = nullptr;

Lease& AsLease(PyObject* self) { return *reinterpret_cast<Lease*>(self); }

// Reads a plain int here, and leaves all else, errors too, to a function of unfrag._arguments.
std::optional<size_t> ReadArgument(PyObject* value, const char* converter) {
  if (PyLong_CheckExact(value)) [[likely]] {
    if (const Py_ssize_t number = PyLong_AsSsize_t(value); number >= 0) return number;
    PyErr_Clear();
  }
  const Reference converted(PyObject_CallMethod(converters, converter, "(O)", value));
  if (!converted) return std::nullopt;
  const size_t number = PyLong_AsSize_t(converted.get());
  return PyErr_Occurred() ? std::nullopt : std::optional(number);
}

// Takes (allocator, its handle, size, stream, detail). kObtain gets the block, as `detail` says.
template <auto kObtain>
PyObject* NewLease(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 5) return PyErr_Format(PyExc_TypeError, "expected 5 arguments, got %zd", count);
  PyObject* const stream_object = arguments[3];
  const std::optional<size_t> size = ReadArgument(arguments[2], "size");
  if (!size) return nullptr;
  const std::optional<size_t> stream =
      stream_object == Py_None ? 0 : ReadArgument(stream_object, "stream");
  if (!stream) return nullptr;
  RetryPostponedFrees();

  Reference self(PyObject_New(PyObject, lease_type));
  if (!self) return nullptr;
  Lease& lease = AsLease(self.get());
  lease.size = *size;
  lease.block = {.allocator = static_cast<unfrag_allocator*>(PyLong_AsVoidPtr(arguments[1])),
                 .allocator_object = Py_NewRef(arguments[0])};
  if (stream_object != Py_None && !PyLong_Check(stream_object)) {
    const Reference handle(PyLong_FromSize_t(*stream));
    if (!handle || !lease.block.KeepStream(handle.get(), stream_object)) return nullptr;
  }
  return kObtain(lease, reinterpret_cast<unfrag_stream>(*stream), arguments[4]) ? self.release()
                                                                                : nullptr;
}

bool ObtainBlock(Lease& lease, unfrag_stream stream, PyObject* given_options) {
  OwnedBlock& block = lease.block;
  unfrag_allocate_options options = {sizeof(options)};
  if (given_options == Py_None) {
    unfrag_try_allocate(block.allocator, lease.size, stream, &block.address);
    if (block.address != nullptr) return true;
  } else if (!PyArg_ParseTuple(given_options, "kky", &options.alignment, &options.pool,
                               &options.tag)) {
    return false;
  }
  return Check(WithoutInterpreterLock([&] {
    return unfrag_allocate(block.allocator, lease.size, stream, &options, &block.address);
  }));
}

bool ObtainDedicatedBlock(Lease& lease, unfrag_stream stream, PyObject* given_tag) {
  OwnedBlock& block = lease.block;
  const char* const tag = PyBytes_AsString(given_tag);
  return tag != nullptr && Check(WithoutInterpreterLock([&] {
           return unfrag_allocate_dedicated(block.allocator, lease.size, stream, tag,
                                            &block.address);
         }));
}

PyObject* RetryFrees(PyObject* /*module*/, PyObject* /*unused*/) {
  RetryPostponedFrees();
  return Py_NewRef(Py_None);
}

PyObject* EndLease(PyObject* self, PyObject* /*arguments*/, PyObject* /*keywords*/) {
  return Check(AsLease(self).block.Free()) ? Py_NewRef(Py_None) : nullptr;
}

void DeleteLease(PyObject* self) {
  AsLease(self).block.Drop();
  DeleteInstance(self);
}

PyGetSetDef lease_attributes[] = {
    {"address",
     [](PyObject* self, void*) { return PyLong_FromVoidPtr(AsLease(self).block.address); }},
    {"size", [](PyObject* self, void*) { return PyLong_FromSize_t(AsLease(self).size); }},
    {"alive", [](PyObject* self, void*) { return PyBool_FromLong(AsLease(self).block.live()); }},
    {},
};

PyMethodDef lease_methods[] = {
    {"keep_stream", KeepStreamMethod<Lease>, METH_VARARGS},
    {},
};

PyMethodDef lease_functions[] = {
    {"allocate", reinterpret_cast<PyCFunction>(Slot(NewLease<ObtainBlock>)), METH_FASTCALL},
    {"allocate_dedicated", reinterpret_cast<PyCFunction>(Slot(NewLease<ObtainDedicatedBlock>)),
     METH_FASTCALL},
    {"retry_postponed_frees", RetryFrees, METH_NOARGS},
    {},
};

}  // namespace

bool AddLeases(PyObject* module) {
  converters = PyImport_ImportModule("unfrag._arguments");
  if (converters == nullptr) return false;
  PyType_Slot slots[] = {{Py_tp_call, Slot(EndLease)},
                         {Py_tp_dealloc, Slot(DeleteLease)},
                         {Py_tp_getset, lease_attributes},
                         {Py_tp_methods, lease_methods},
                         {}};
  PyType_Spec spec = {"unfrag.Lease", sizeof(Lease), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  lease_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  return lease_type != nullptr && PyModule_AddFunctions(module, lease_functions) == 0;
}

}  // namespace unfrag::cpython
