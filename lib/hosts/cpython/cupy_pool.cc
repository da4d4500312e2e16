#include "lib/hosts/cpython/cupy_pool.h"

#include <array>
#include <optional>
#include <utility>

#include "lib/hosts/cpython/cupy_account.h"
#include "lib/hosts/cpython/cupy_memory.h"

namespace unfrag::cpython {
namespace {

constexpr intptr_t kPerThreadStream = 2;  // cudaStreamPerThread

// The Python objects that an allocation needs. They are kept for good.
struct {
  PyObject* pool;
  PyObject* get_device;
  PyObject* get_stream;
  PyObject* memory_pointer;
  PyObject* ptr_name;
  PyObject* zero;
} cupy;

std::array<CupyAccount, 256> accounts;  // As many as there can be shared allocators.
bool hooks_in_use = false;
// Set while this thread has a request of CuPy's at the allocator, until garbage has been collected.
thread_local bool may_collect = false;

struct Request {
  CupyAccount& account;
  int device;
  uint64_t size;
  uint64_t rounded = CupyAccount::Round(size);
};

CupyAccount* AccountOf(long device) {
  if (device >= 0 && std::cmp_less(device, accounts.size())) return &accounts[device];
  if (!PyErr_Occurred()) PyErr_Format(PyExc_ValueError, "%ld is not a device", device);
  return nullptr;
}

unfrag_stats StatsOf(const CupyAccount& account) {
  unfrag_stats stats = {sizeof(stats)};
  if (account.allocator != nullptr) unfrag_get_stats(account.allocator, &stats);
  return stats;
}

template <typename... Arguments>
bool CallPool(const char* method, const char* format, Arguments... arguments) {
  return Reference(PyObject_CallMethod(cupy.pool, method, format, arguments...)) != nullptr;
}

// To the allocator it is only a name. The per-thread default streams all have one handle, so each
// gets a name that no handle has.
std::optional<unfrag_stream> CurrentStream(PyObject* device) {
  const Reference stream(PyObject_CallFunctionObjArgs(cupy.get_stream, device, nullptr));
  const Reference ptr(stream ? PyObject_GetAttr(stream.get(), cupy.ptr_name) : nullptr);
  intptr_t name = ptr ? PyLong_AsSsize_t(ptr.get()) : -1;
  if (name == -1) return std::nullopt;
  if (name == kPerThreadStream) {
    static intptr_t last_name = 0;
    thread_local const intptr_t kOwnName = --last_name;
    name = kOwnName;
  }
  return reinterpret_cast<unfrag_stream>(name);
}

// The allocator calls this before any request fails or overflows, PyTorch's too.
int32_t MakeRoom(void* /*context*/, const unfrag_shortage* shortage) {
  if (!std::exchange(may_collect, false)) return 0;
  const PyGILState_STATE state = PyGILState_Ensure();
  bool collected = false;
  RunUnraisable([&] {
    const Reference result(
        PyObject_CallMethod(cupy.pool, "_make_room", "i", shortage->may_overflow));
    collected = result.get() == Py_True;
    return result != nullptr;
  });
  PyGILState_Release(state);
  return collected;
}

// Counts the request as used, so that other threads keep to the limit while it is served. As in
// CuPy's own pool, garbage goes if arrays alone pass the limit, and the cache if the total does.
bool ChargeWithinLimit(const Request& request) {
  CupyAccount& account = request.account;
  if (!account.ArraysMayGrow(request.rounded) && !CallPool("_make_room", "i", 0)) return false;
  if (!account.ArraysMayGrow(request.rounded)) return CallPool("_refuse", "k", request.rounded);
  account.used += request.rounded;
  if (account.over_limit()) account.RecountCache(StatsOf(account));
  if (!account.over_limit() || CallPool("free_all_blocks", nullptr)) return true;
  account.used -= request.rounded;
  return false;
}

Reference ServeMiss(const Request& request, unfrag_stream stream) {
  if (!ChargeWithinLimit(request)) return nullptr;
  CupyAccount& account = request.account;
  const unfrag_stats before = StatsOf(account);
  void* address = nullptr;
  const unfrag_status status = WithoutInterpreterLock([&] {
    if (const unfrag_status named = unfrag_attach_foreign_stream(account.allocator, stream))
      return named;
    may_collect = true;
    const unfrag_status served =
        unfrag_allocate(account.allocator, request.size, stream, nullptr, &address);
    may_collect = false;
    return served;
  });
  if (status != UNFRAG_OK) {
    account.used -= request.rounded;
    if (status != UNFRAG_OUT_OF_MEMORY) return Reference(Raise(status, unfrag_last_error()));
    CallPool("_refuse", "ky", request.rounded, unfrag_last_error());
    return nullptr;
  }
  const unfrag_stats after = StatsOf(account);
  account.CountReuse(request.rounded -
                     std::min(request.rounded, after.grown_bytes - before.grown_bytes));
  account.watching_overflow |= after.overflowed_bytes != before.overflowed_bytes;
  return NewCupyMemory(account, request.device, address, request.rounded);
}

bool WatchOverflow(CupyAccount& account, PyObject* memory) {
  const Reference address(PyNumber_Long(memory));
  unfrag_overflow_notice notice = {sizeof(notice)};
  if (!address ||
      !Check(unfrag_watch_overflow(account.allocator, PyLong_AsVoidPtr(address.get()), &notice))) {
    return false;
  }
  account.watching_overflow = notice.watching != 0;
  return notice.warning == nullptr || PyErr_WarnEx(PyExc_UserWarning, notice.warning, 1) == 0;
}

Reference Serve(const Request& request, PyObject* device) {
  CupyAccount& account = request.account;
  if (request.size == 0) return NewCupyMemory(account, request.device, nullptr, 0);
  const std::optional<unfrag_stream> stream = CurrentStream(device);
  if (!stream) return nullptr;
  void* hit = nullptr;
  // The first array takes the long way, which tells the allocator that CuPy has streams here.
  if (account.ready && account.ArraysMayGrow(request.rounded))
    unfrag_try_allocate(account.allocator, request.size, *stream, &hit);
  Reference memory;
  if (hit != nullptr) [[likely]] {
    account.used += request.rounded;
    account.CountReuse(request.rounded);
    memory = NewCupyMemory(account, request.device, hit, request.rounded);
  } else {
    memory = ServeMiss(request, *stream);
  }
  if (memory && account.watching_overflow && !WatchOverflow(account, memory.get())) return nullptr;
  return memory;
}

// Returns a cupy.cuda.MemoryPointer on the current device and stream. The pool's methods call it
// back with kDirect, once they have done their part.
template <bool kDirect>
PyObject* Malloc(PyObject* /*self*/, PyObject* size_object) {
  const Reference index(PyNumber_Index(size_object));
  const size_t size = index ? PyLong_AsSize_t(index.get()) : SIZE_MAX;
  if (size == SIZE_MAX && PyErr_Occurred()) return nullptr;
  const Reference device(PyObject_CallNoArgs(cupy.get_device));
  const int ordinal = device ? static_cast<int>(PyLong_AsLong(device.get())) : -1;
  CupyAccount* const account = AccountOf(ordinal);
  if (account == nullptr) return nullptr;
  if (kDirect ? account->allocator == nullptr : !account->ready) [[unlikely]]
    return PyObject_CallMethod(cupy.pool, "_malloc_first", "ik", ordinal, size);
  if (!kDirect && hooks_in_use) [[unlikely]]
    return PyObject_CallMethod(cupy.pool, "_malloc_with_hooks", "ik", ordinal, size);
  const Reference memory = Serve({*account, ordinal, size}, device.get());
  if (!memory) return nullptr;
  return PyObject_CallFunctionObjArgs(cupy.memory_pointer, memory.get(), cupy.zero, nullptr);
}

// (pool, its new class, getDevice, get_current_stream, BaseMemory, MemoryPointer)
// Returns the function `malloc` and the type of its memory.
PyObject* AdoptPool(PyObject* /*module*/, PyObject* arguments) {
  PyTypeObject* pool_class = nullptr;
  PyObject* base_memory = nullptr;
  if (!PyArg_ParseTuple(arguments, "OO!OOOO", &cupy.pool, &PyType_Type, &pool_class,
                        &cupy.get_device, &cupy.get_stream, &base_memory, &cupy.memory_pointer)) {
    return nullptr;
  }
  Py_INCREF(arguments);
  cupy.ptr_name = PyUnicode_InternFromString("ptr");
  cupy.zero = PyLong_FromLong(0);
  const Reference memory_class(DefineCupyMemory(base_memory));
  if (!memory_class) return nullptr;
  // Programs may hold the pool already. Python lets `__class__` be assigned only between classes
  // that were written in Python, but a subclass that adds no field is as safe here as there.
  Py_SET_TYPE(cupy.pool, pool_class);

  static PyMethodDef malloc_definition = {"malloc", Malloc<false>, METH_O};
  const Reference module_name(PyUnicode_FromString("unfrag.cupy"));
  return Py_BuildValue("NO", PyCFunction_NewEx(&malloc_definition, cupy.pool, module_name.get()),
                       memory_class.get());
}

// (device)
PyObject* OpenAccount(PyObject* /*module*/, PyObject* device) {
  const int ordinal = static_cast<int>(PyLong_AsLong(device));
  CupyAccount* const account = AccountOf(ordinal);
  if (account == nullptr) return nullptr;
  unfrag_allocator* const allocator = unfrag_shared_find(ordinal);
  const unfrag_evictor evictor = {sizeof(evictor), nullptr, MakeRoom};
  uint64_t id = 0;
  if (!Check(WithoutInterpreterLock([&] { return unfrag_add_evictor(allocator, &evictor, &id); })))
    return nullptr;
  account->allocator = allocator;
  return Py_NewRef(Py_None);
}

// (device)
PyObject* MarkReady(PyObject* /*module*/, PyObject* device) {
  CupyAccount* const account = AccountOf(PyLong_AsLong(device));
  if (account == nullptr) return nullptr;
  account->ready = account->allocator != nullptr;
  return Py_NewRef(Py_None);
}

// (device) -> (used bytes, cached bytes)
PyObject* ReadAccount(PyObject* /*module*/, PyObject* device) {
  CupyAccount* const account = AccountOf(PyLong_AsLong(device));
  if (account == nullptr) return nullptr;
  account->RecountCache(StatsOf(*account));
  return Py_BuildValue("kk", account->used, account->cached);
}

// (device, limit)
PyObject* SetLimit(PyObject* /*module*/, PyObject* arguments) {
  long device = 0;
  uint64_t limit = 0;
  if (!PyArg_ParseTuple(arguments, "lk", &device, &limit) || !AccountOf(device)) return nullptr;
  accounts[device].limit = limit;
  return Py_NewRef(Py_None);
}

// (device)
PyObject* ForgetCache(PyObject* /*module*/, PyObject* device) {
  CupyAccount* const account = AccountOf(PyLong_AsLong(device));
  if (account == nullptr) return nullptr;
  account->cached = 0;
  return Py_NewRef(Py_None);
}

// (the function that reports frees)
PyObject* HeedHooks(PyObject* /*module*/, PyObject* report) {
  if (!std::exchange(hooks_in_use, true)) ReportCupyFrees(report);
  return Py_NewRef(Py_None);
}

PyMethodDef pool_functions[] = {
    {"cupy_adopt_pool", AdoptPool, METH_VARARGS},
    {"cupy_open_account", OpenAccount, METH_O},
    {"cupy_mark_ready", MarkReady, METH_O},
    {"cupy_read_account", ReadAccount, METH_O},
    {"cupy_set_limit", SetLimit, METH_VARARGS},
    {"cupy_forget_cache", ForgetCache, METH_O},
    {"cupy_heed_hooks", HeedHooks, METH_O},
    {"cupy_malloc_directly", Malloc<true>, METH_O},
    {},
};

}  // namespace

bool AddCupyPool(PyObject* module) { return PyModule_AddFunctions(module, pool_functions) == 0; }

}  // namespace unfrag::cpython
