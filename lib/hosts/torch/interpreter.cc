#include "interpreter.h"

#include <sys/types.h>
#include <torch/csrc/autograd/variable.h>

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <typeindex>
#include <unordered_map>
#include <utility>

// From Python's stable ABI. They are weak, so one adapter serves every Python, and none.
// NOLINTBEGIN(readability-identifier-naming)
#define UNFRAG_PYTHON extern "C" [[gnu::weak, gnu::visibility("default")]]
UNFRAG_PYTHON int Py_IsInitialized();
UNFRAG_PYTHON void Py_DecRef(PyObject*);
UNFRAG_PYTHON void Py_IncRef(PyObject*);
UNFRAG_PYTHON PyObject* PyDict_Values(PyObject*);
UNFRAG_PYTHON void PyErr_Clear();
UNFRAG_PYTHON void PyEval_RestoreThread(void*);
UNFRAG_PYTHON void* PyEval_SaveThread();
UNFRAG_PYTHON int PyGC_Disable();
UNFRAG_PYTHON int PyGC_Enable();
UNFRAG_PYTHON int PyGILState_Ensure();
UNFRAG_PYTHON void PyGILState_Release(int);
UNFRAG_PYTHON PyObject* PyList_New(ssize_t);
UNFRAG_PYTHON void* PyLong_AsVoidPtr(PyObject*);
UNFRAG_PYTHON PyObject* PyObject_CallFunction(PyObject*, const char*, ...);
UNFRAG_PYTHON PyObject* PyObject_Dir(PyObject*);
UNFRAG_PYTHON PyObject* PyObject_GetAttrString(PyObject*, const char*);
UNFRAG_PYTHON PyObject* PyObject_Type(PyObject*);
UNFRAG_PYTHON int PySequence_Check(PyObject*);
UNFRAG_PYTHON PyObject* PySequence_GetItem(PyObject*, ssize_t);
UNFRAG_PYTHON ssize_t PySequence_Size(PyObject*);
UNFRAG_PYTHON int PyType_IsSubtype(PyObject*, PyObject*);
UNFRAG_PYTHON const char* PyUnicode_AsUTF8AndSize(PyObject*, ssize_t*);
UNFRAG_PYTHON int PyUnicode_CompareWithASCIIString(PyObject*, const char*);
#undef UNFRAG_PYTHON
// NOLINTEND(readability-identifier-naming)

namespace unfrag::torch_adapter::interpreter {
namespace {

using torch::autograd::Node;
using torch::autograd::SavedVariable;

// From _spill.py, which explains them and keeps them alive.
struct Tools {
  PyObject* list_objects;
  PyObject* list_frames;
  PyObject* tensor_type;
  PyObject* address_of_tensor;
  PyObject* saved_tensor_type;
  PyObject* carrier;
  size_t object_header_bytes;
};
std::atomic<const Tools*> tools = nullptr;

std::atomic<uint64_t> promotions = 0;

using Object = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

// An error only means that there is less to spill.
Object Own(PyObject* result) {
  if (result == nullptr) PyErr_Clear();
  return {result, &Py_DecRef};
}

template <typename Visit>
void ForEachItem(const Object& sequence, Visit visit) {
  const ssize_t count = sequence == nullptr ? 0 : PySequence_Size(sequence.get());
  for (ssize_t index = 0; index < count; ++index) {
    if (const Object item = Own(PySequence_GetItem(sequence.get(), index))) visit(item.get());
  }
}

// Unlike isinstance, it asks the object nothing.
bool HasType(PyObject* object, PyObject* type) {
  return PyType_IsSubtype(Own(PyObject_Type(object)).get(), type) != 0;
}

c10::TensorImpl* TensorOf(PyObject* tensor) {
  const Object address = Own(PyObject_CallFunction(tools.load()->address_of_tensor, "(O)", tensor));
  return address ? static_cast<c10::TensorImpl*>(PyLong_AsVoidPtr(address.get())) : nullptr;
}

// Only libtorch_python can make a node's Python object, and it does so for a tensor's grad_fn.
Object ObjectOf(Node& node) {
  const at::Tensor carrier(
      c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(
          TensorOf(tools.load()->carrier)));
  auto& grad_fn = torch::autograd::impl::materialize_autograd_meta(carrier)->grad_fn_;
  grad_fn = node.getptr();
  Object object = Own(PyObject_GetAttrString(tools.load()->carrier, "grad_fn"));
  grad_fn = nullptr;
  return object;
}

// A SavedTensor is made by pybind11, which puts the C++ object's address first.
const SavedVariable* SavedVariableOf(PyObject* saved) {
  const char* body = reinterpret_cast<const char*>(saved) + tools.load()->object_header_bytes;
  return *reinterpret_cast<const SavedVariable* const*>(body);
}

// Where one C++ class of nodes keeps its saved tensors.
struct Layout {
  std::vector<ptrdiff_t> members;  // Offsets from the node.
  std::vector<std::string> lists;  // Attributes, whose items lie elsewhere.
};

Layout LearnLayout(Node& node) {
  Layout layout;
  const Object object = ObjectOf(node);
  if (object == nullptr) return layout;
  ForEachItem(Own(PyObject_Dir(Own(PyObject_Type(object.get())).get())), [&](PyObject* text) {
    const char* name = PyUnicode_AsUTF8AndSize(text, nullptr);
    if (name == nullptr) return PyErr_Clear();
    if (!std::string_view(name).starts_with("_raw_saved_")) return;
    const Object value = Own(PyObject_GetAttrString(object.get(), name));
    if (value == nullptr || !HasType(value.get(), tools.load()->saved_tensor_type)) {
      layout.lists.emplace_back(name);
      return;
    }
    layout.members.push_back(reinterpret_cast<const char*>(SavedVariableOf(value.get())) -
                             reinterpret_cast<const char*>(&node));
  });
  return layout;
}

}  // namespace

bool Available() { return tools != nullptr && Py_IsInitialized() != 0; }

std::unique_lock<std::mutex> Lock(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::try_to_lock);
  if (lock) return lock;
  const int gil = PyGILState_Ensure();  // The caller may or may not hold it.
  void* thread = PyEval_SaveThread();
  lock.lock();
  PyEval_RestoreThread(thread);
  PyGILState_Release(gil);
  return lock;
}

Pause::Pause()
    : gil_(PyGILState_Ensure()),
      collector_was_on_(PyGC_Disable() != 0),
      overrides_(at::impl::PythonTorchFunctionTLS::get_disabled_state()) {
  at::impl::PythonTorchFunctionTLS::set_disabled_state(at::impl::ALL_DISABLED);
}

Pause::~Pause() {
  at::impl::PythonTorchFunctionTLS::set_disabled_state(overrides_);
  if (collector_was_on_) PyGC_Enable();
  PyGILState_Release(gil_);
}

void ForEachTensor(const Pause&, Reach reach, c10::function_ref<void(c10::TensorImpl&)> visit) {
  static PyObject* witness = nullptr;  // Under the Pause. It ages along with the tensors.
  bool witness_is_young = false;
  const auto look_at = [&](PyObject* object) {
    witness_is_young |= object == witness;
    if (!HasType(object, tools.load()->tensor_type)) return;
    if (c10::TensorImpl* tensor = TensorOf(object)) visit(*tensor);
  };
  for (int generation = 0; generation < static_cast<int>(reach); ++generation) {
    ForEachItem(Own(PyObject_CallFunction(tools.load()->list_objects, "(i)", generation)), look_at);
  }
  if (reach != Reach::kYoung || witness_is_young) return;
  ++promotions;
  Py_DecRef(std::exchange(witness, Own(PyList_New(0)).release()));
}

uint64_t CountPromotions() { return promotions; }

// By the frames that run the engine, since some libraries do so themselves.
int CountBackwardPasses(const Pause&) {
  const auto get = [](const Object& object, const char* name) {
    return Own(object ? PyObject_GetAttrString(object.get(), name) : nullptr);
  };
  int passes = 0;
  const Object frames = Own(PyObject_CallFunction(tools.load()->list_frames, "()"));
  ForEachItem(Own(frames ? PyDict_Values(frames.get()) : nullptr), [&](PyObject* innermost) {
    Py_IncRef(innermost);
    for (Object frame = Own(innermost); frame; frame = get(frame, "f_back")) {
      int names = 0;
      ForEachItem(get(get(frame, "f_code"), "co_names"), [&](PyObject* name) {
        for (const char* part : {"_execution_engine", "run_backward"})
          names += PyUnicode_CompareWithASCIIString(name, part) == 0 ? 1 : 0;
      });
      passes += names == 2 ? 1 : 0;
    }
  });
  return passes;
}

std::vector<const SavedVariable*> SavedVariablesOf(const Pause&, Node& node) {
  static auto& layouts = *new std::unordered_map<std::type_index, Layout>;  // Under the Pause.
  auto known = layouts.find(typeid(node));
  if (known == layouts.end()) known = layouts.emplace(typeid(node), LearnLayout(node)).first;
  const Layout& layout = known->second;

  std::vector<const SavedVariable*> saved;
  saved.reserve(layout.members.size());
  for (const ptrdiff_t offset : layout.members) {
    saved.push_back(
        reinterpret_cast<const SavedVariable*>(reinterpret_cast<const char*>(&node) + offset));
  }
  for (const std::string& name : layout.lists) {
    const Object object = ObjectOf(node);
    const Object list = Own(object ? PyObject_GetAttrString(object.get(), name.c_str()) : nullptr);
    if (list == nullptr || PySequence_Check(list.get()) == 0) continue;
    ForEachItem(list, [&](PyObject* item) {
      if (HasType(item, tools.load()->saved_tensor_type)) saved.push_back(SavedVariableOf(item));
    });
  }
  return saved;
}

extern "C" [[gnu::visibility("default")]] const char* unfrag_torch_set_python_tools(
    PyObject* list_objects, PyObject* list_frames, PyObject* tensor_type,
    PyObject* address_of_tensor, PyObject* saved_tensor_type, PyObject* carrier,
    size_t object_header_bytes) {
  tools = new Tools{list_objects,      list_frames, tensor_type,        address_of_tensor,
                    saved_tensor_type, carrier,     object_header_bytes};
  return nullptr;
}

}  // namespace unfrag::torch_adapter::interpreter
