#include "lib/hosts/cpython/cupy_memory.h"

#include <utility>

#include "lib/hosts/cpython/owned_block.h"

namespace unfrag::cpython {
namespace {

// The fields of cupy.cuda.BaseMemory. Setting them by name would take longer than the allocation.
struct BaseMemory {
  PyObject head;
  intptr_t ptr;
  size_t size;
  int device_id;
};

struct CupyMemory {
  BaseMemory base;  // Python code may write to these.
  OwnedBlock block;
  CupyAccount* account;
  uint64_t bytes;
};

PyTypeObject* memory_type = nullptr;
PyObject* report_free = nullptr;

bool HasNumber(PyObject* object, const char* name, long expected) {
  const Reference value(PyObject_GetAttrString(object, name));
  return value && PyLong_AsLong(value.get()) == expected;
}

bool IsLaidOutAsBaseMemory(PyObject* type) {
  if (!HasNumber(type, "__basicsize__", sizeof(BaseMemory))) return false;
  const Reference sample(PyObject_CallNoArgs(type));
  if (!sample || PyObject_GC_IsTracked(sample.get())) return false;
  auto& fields = *reinterpret_cast<BaseMemory*>(sample.get());
  fields = {fields.head, 1, 2, 3};
  return HasNumber(sample.get(), "ptr", 1) && HasNumber(sample.get(), "size", 2) &&
         HasNumber(sample.get(), "device_id", 3);
}

void ReleaseMemory(CupyMemory& memory) {
  void* const address = memory.block.address;
  const uint64_t bytes = std::exchange(memory.bytes, 0);
  const auto report = [&](const char* stage) {
    if (report_free == nullptr || bytes == 0 || !Py_IsInitialized()) [[likely]]
      return;
    RunUnraisable([&] {
      return Reference(PyObject_CallFunction(report_free, "sikkk", stage, memory.base.device_id,
                                             bytes, address, &memory)) != nullptr;
    });
  };
  report("free_preprocess");
  memory.block.Drop();
  memory.account->CountFree(bytes);
  memory.base.ptr = 0;
  report("free_postprocess");
}

PyObject* FreeMemory(PyObject* self, PyObject* /*unused*/) {
  ReleaseMemory(*reinterpret_cast<CupyMemory*>(self));
  return Py_NewRef(Py_None);
}

void DeleteMemory(PyObject* self) {
  ReleaseMemory(*reinterpret_cast<CupyMemory*>(self));
  DeleteInstance(self);
}

// CuPy's own pooled memory has `free` and `identity`, and CuPy reads the second.
PyMethodDef memory_methods[] = {
    {"free", FreeMemory, METH_NOARGS},
    {"_keep_stream", KeepStreamMethod<CupyMemory>, METH_VARARGS},
    {},
};
PyGetSetDef memory_attributes[] = {
    {"identity", [](PyObject*, void*) { return PyUnicode_FromString("Memory"); }},
    {},
};

}  // namespace

PyObject* DefineCupyMemory(PyObject* base) {
  if (!IsLaidOutAsBaseMemory(base)) {
    PyErr_Clear();
    return Raise(UNFRAG_UNIMPLEMENTED, "unfrag does not know this version of cupy.cuda.BaseMemory");
  }
  PyType_Slot slots[] = {{Py_tp_dealloc, Slot(DeleteMemory)},
                         {Py_tp_methods, memory_methods},
                         {Py_tp_getset, memory_attributes},
                         {}};
  PyType_Spec spec = {"unfrag.cupy.Memory", sizeof(CupyMemory), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  PyObject* const type = PyType_FromSpecWithBases(&spec, base);
  memory_type = reinterpret_cast<PyTypeObject*>(Py_XNewRef(type));
  return type;
}

Reference NewCupyMemory(CupyAccount& account, int device, void* address, uint64_t bytes) {
  OwnedBlock block = {account.allocator, address};
  CupyMemory* const memory = PyObject_New(CupyMemory, memory_type);
  if (memory == nullptr) {
    block.Drop();
    account.CountFree(bytes);
    return nullptr;
  }
  *memory = {{memory->base.head, reinterpret_cast<intptr_t>(address), bytes, device},
             block,
             &account,
             bytes};
  return Reference(&memory->base.head);
}

void ReportCupyFrees(PyObject* report) { report_free = Py_NewRef(report); }

}  // namespace unfrag::cpython
