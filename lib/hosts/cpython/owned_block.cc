#include "lib/hosts/cpython/owned_block.h"

#include <utility>
#include <vector>

namespace unfrag::cpython {
namespace {

std::vector<OwnedBlock> postponed;

unfrag_status FreeKeepingLockForHits(unfrag_allocator* allocator, void* address) {
  PyThreadState* thread = nullptr;
  const auto release = [](void* saved) {
    *static_cast<PyThreadState**>(saved) = PyEval_SaveThread();
  };
  const unfrag_status status = unfrag_free_notifying(allocator, address, release, &thread);
  if (thread != nullptr) PyEval_RestoreThread(thread);
  return status;
}

}  // namespace

bool OwnedBlock::KeepStream(PyObject* handle, PyObject* stream) {
  if (!live()) return true;
  if (streams == nullptr) streams = PyDict_New();
  return streams != nullptr && PyDict_SetItem(streams, handle, stream) == 0;
}

unfrag_status OwnedBlock::Free() {
  const OwnedBlock block = std::exchange(*this, {});
  const unfrag_status status =
      block.address ? FreeKeepingLockForHits(block.allocator, block.address) : UNFRAG_OK;
  if (status == UNFRAG_FAILED_PRECONDITION) [[unlikely]] {
    postponed.push_back(block);
    return UNFRAG_OK;
  }
  Py_XDECREF(block.streams);
  Py_XDECREF(block.allocator_object);
  return status;
}

void OwnedBlock::Drop() {
  // While Python shuts down, the block's streams may be gone already.
  if (!live() || !Py_IsInitialized()) return;
  if (const unfrag_status status = Free(); status != UNFRAG_OK) [[unlikely]]
    RunUnraisable([status] { return Check(status); });
}

void RetryPostponedFrees() {
  if (postponed.empty()) [[likely]]
    return;
  for (OwnedBlock& block : std::exchange(postponed, {})) block.Drop();
}

}  // namespace unfrag::cpython
