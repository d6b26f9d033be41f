// The driver API: errors, devices and contexts.
#include <cstdio>

#include "driver/device.h"

namespace simulator {
namespace {

struct Description {
  const char *name, *text;
};

const Description* describe(Status status) {
  using enum Status;
  static const auto& descriptions = *new std::map<Status, Description>{
      {Success, {"CUDA_SUCCESS", "no error"}},
      {InvalidValue, {"CUDA_ERROR_INVALID_VALUE", "invalid argument"}},
      {OutOfMemory, {"CUDA_ERROR_OUT_OF_MEMORY", "out of memory"}},
      {NotInitialized, {"CUDA_ERROR_NOT_INITIALIZED", "initialization error"}},
      {Deinitialized, {"CUDA_ERROR_DEINITIALIZED", "driver shutting down"}},
      {NoDevice, {"CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"}},
      {InvalidDevice, {"CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"}},
      {InvalidContext, {"CUDA_ERROR_INVALID_CONTEXT", "invalid device context"}},
      {InvalidPtx, {"CUDA_ERROR_INVALID_PTX", "the PTX was refused"}},
      {UnsupportedPtxVersion, {"CUDA_ERROR_UNSUPPORTED_PTX_VERSION", "the PTX is too new"}},
      {InvalidHandle, {"CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"}},
      {IllegalState, {"CUDA_ERROR_ILLEGAL_STATE", "not possible in the present state"}},
      {NotFound, {"CUDA_ERROR_NOT_FOUND", "named symbol not found"}},
      {NotReady, {"CUDA_ERROR_NOT_READY", "device not ready"}},
      {IllegalAddress, {"CUDA_ERROR_ILLEGAL_ADDRESS", "illegal memory access"}},
      {MisalignedAddress, {"CUDA_ERROR_MISALIGNED_ADDRESS", "misaligned address"}},
      {LaunchFailed, {"CUDA_ERROR_LAUNCH_FAILED", "unspecified launch failure"}},
      {NotSupported, {"CUDA_ERROR_NOT_SUPPORTED", "operation not supported"}},
      {CaptureUnsupported, {"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "not allowed in a capture"}},
      {CaptureInvalidated, {"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "the capture has failed"}},
      {CaptureMerge, {"CUDA_ERROR_STREAM_CAPTURE_MERGE", "two captures would merge"}},
      {CaptureUnmatched, {"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", "it began in another stream"}},
      {CaptureUnjoined, {"CUDA_ERROR_STREAM_CAPTURE_UNJOINED", "a stream was not joined"}},
      {CaptureIsolation, {"CUDA_ERROR_STREAM_CAPTURE_ISOLATION", "a wait leaves the capture"}},
      {CaptureImplicit, {"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", "a wait by the legacy stream"}},
      {CapturedEvent, {"CUDA_ERROR_CAPTURED_EVENT", "the event was recorded in a capture"}},
      {CaptureWrongThread, {"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", "another thread began it"}},
      {InvalidClusterSize, {"CUDA_ERROR_INVALID_CLUSTER_SIZE", "invalid size of cluster"}}};
  return descriptions.contains(status) ? &descriptions.at(status) : nullptr;
}

Status enter_device(int ordinal, const std::function<void(Device&)>& body) {
  return enter(Needs::Initialisation, [&](Device& device) {
    if (ordinal != 0) fail(Status::InvalidDevice, "there is one device");
    body(device);
  });
}

int attribute_of(const Settings& settings, int attribute) {
  switch (attribute) {
    case 1: return 1024;                          // MAX_THREADS_PER_BLOCK
    case 8: return default_shared_bytes;          // MAX_SHARED_MEMORY_PER_BLOCK
    case 10: return warp_size;                    // WARP_SIZE
    case 16: return settings.multiprocessors;     // MULTIPROCESSOR_COUNT
    case 19:                                      // CAN_MAP_HOST_MEMORY
    case 41: return 1;                            // UNIFIED_ADDRESSING
    case 75: return settings.capability / 10;     // COMPUTE_CAPABILITY_MAJOR
    case 76: return settings.capability % 10;     // COMPUTE_CAPABILITY_MINOR
    case 97: return settings.max_shared_bytes();  // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    default: fail(Status::InvalidValue, "unknown device attribute ", attribute);
  }
}

void push(Device& device, Device* context) {
  if (context != &device) fail(Status::InvalidContext, "no such context");
  context_stack().push_back(context);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)

DRIVER_API Status cuGetErrorName(Status status, const char** name) {
  *name = describe(status) == nullptr ? nullptr : describe(status)->name;
  return *name == nullptr ? Status::InvalidValue : Status::Success;
}

/// For a fault on the device, the text is the simulator's own account of it.
DRIVER_API Status cuGetErrorString(Status status, const char** text) {
  *text = describe(status) == nullptr ? nullptr : describe(status)->text;
  enter(Needs::Nothing, [&](Device& device) {
    const std::optional<Fault>& fault = device.scheduler.fault;
    if (fault && fault->status == status) *text = fault->message.c_str();
  });
  return *text == nullptr ? Status::InvalidValue : Status::Success;
}

DRIVER_API Status cuDriverGetVersion(int* version) {
  return enter(Needs::Nothing, [&](Device& device) { *version = device.settings.driver_version; });
}

DRIVER_API Status cuInit(unsigned flags) {
  return enter(Needs::Nothing, [&](Device& device) {
    require(flags == 0, "the flags must be 0");
    if (device.settings.devices == 0) fail(Status::NoDevice, "there is no device");
    device.initialised_in = getpid();
  });
}

DRIVER_API Status cuDeviceGetCount(int* count) {
  return enter(Needs::Initialisation, [&](Device&) { *count = 1; });
}

DRIVER_API Status cuDeviceGet(int* handle, int ordinal) {
  return enter_device(ordinal, [&](Device&) { *handle = ordinal; });
}

DRIVER_API Status cuDeviceGetName(char* name, int length, int ordinal) {
  return enter_device(ordinal, [&](Device&) { std::snprintf(name, length, "Simulated GPU"); });
}

DRIVER_API Status cuDeviceGetAttribute(int* value, int attribute, int ordinal) {
  return enter_device(ordinal,
                      [&](Device& device) { *value = attribute_of(device.settings, attribute); });
}

DRIVER_API Status cuDevicePrimaryCtxRetain(Device** context, int ordinal) {
  return enter_device(ordinal, [&](Device& device) {
    ++device.context_references;
    *context = &device;
  });
}

DRIVER_API Status cuCtxGetCurrent(Device** context) {
  return enter(Needs::Initialisation, [&](Device&) {
    *context = context_stack().empty() ? nullptr : context_stack().back();
  });
}

DRIVER_API Status cuCtxSetCurrent(Device* context) {
  return enter(Needs::Initialisation, [&](Device& device) {
    if (!context_stack().empty()) context_stack().pop_back();
    if (context != nullptr) push(device, context);
  });
}

DRIVER_API Status cuCtxPushCurrent_v2(Device* context) {
  return enter(Needs::Initialisation, [&](Device& device) { push(device, context); });
}

DRIVER_API Status cuCtxPopCurrent_v2(Device** context) {
  return enter(Needs::Initialisation, [&](Device&) {
    if (context_stack().empty()) fail(Status::InvalidContext, "the thread has no context");
    if (context != nullptr) *context = context_stack().back();
    context_stack().pop_back();
  });
}

DRIVER_API Status cuCtxGetDevice(int* ordinal) {
  return enter([&](Device&) { *ordinal = 0; });
}

DRIVER_API Status cuCtxSynchronize() {
  return enter([](Device& device) {
    device.forbid_in_capture(true);
    device.wait_for_all();
  });
}

// NOLINTEND(readability-identifier-naming)

}  // namespace simulator
