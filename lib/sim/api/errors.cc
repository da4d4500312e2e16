// The names of the errors that the simulator gives, and of those that tests tend to inject.
#include <cuda.h>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
namespace unfrag::sim {
namespace {

struct ErrorText {
  CUresult code;
  const char* name;
  const char* description;
};

#define UNFRAG_SIM_ERROR(code, description) \
  { code, #code, description }

constexpr ErrorText kErrors[] = {
    UNFRAG_SIM_ERROR(CUDA_SUCCESS, "no error"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_NOT_INITIALIZED, "the driver is not initialized"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_DEINITIALIZED, "the driver has shut down"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_NO_DEVICE, "no device"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid context"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_MAP_FAILED, "mapping failed"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_UNMAP_FAILED, "unmapping failed"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_ECC_UNCORRECTABLE, "uncorrectable memory error"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "the devices are not peers"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_OPERATING_SYSTEM, "an operating system call failed"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_ILLEGAL_STATE, "not allowed in this state"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_NOT_FOUND, "not found"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_NOT_READY, "not ready"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "work touched an illegal address"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is destroyed"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "already registered"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "not registered"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_LAUNCH_FAILED, "a launch failed"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_NOT_PERMITTED, "not permitted"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_NOT_SUPPORTED, "not supported"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error ended the capture"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a dependency would leave the capture"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                     "the legacy stream would depend on a capture"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread"),
    UNFRAG_SIM_ERROR(CUDA_ERROR_UNKNOWN, "unknown error"),
};

CUresult FindText(CUresult code, const char* ErrorText::*field, const char** text) {
  if (text == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *text = nullptr;
  for (const ErrorText& error : kErrors) {
    if (error.code == code) *text = error.*field;
  }
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

extern "C" CUresult cuGetErrorName(CUresult code, const char** text) {
  return FindText(code, &ErrorText::name, text);
}

extern "C" CUresult cuGetErrorString(CUresult code, const char** text) {
  return FindText(code, &ErrorText::description, text);
}

}  // namespace unfrag::sim
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
