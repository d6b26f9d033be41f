// NVIDIA's driver, opened when a model first needs it. What Tenon uses of its API is declared here,
// so that building needs no toolkit. The numbers and layouts are those of CUDA 12, which later
// drivers keep.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>

namespace tenon::cuda {

using ContextHandle = struct OpaqueContext*;
using ModuleHandle = struct OpaqueModule*;
using FunctionHandle = struct OpaqueFunction*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;
using GraphHandle = struct OpaqueGraph*;
using ExecutableHandle = struct OpaqueExecutable*;
/// `CUdeviceptr`, which is passed as a pointer is. The host and all GPUs share one address space.
using Address = std::byte*;

enum class Result : int {
  Success = 0,
  OutOfMemory = 2,
  NotInitialized = 3,
  NoDevice = 100,
  UnsupportedPtxVersion = 222,
};

enum class DeviceAttribute : int { Multiprocessors = 16, MajorVersion = 75, MinorVersion = 76 };
enum class FunctionAttribute : int { MaxDynamicSharedBytes = 8 };
enum class JitOption : int { ErrorLog = 5, ErrorLogBytes = 6 };
enum class CaptureMode : int { Relaxed = 2 };
enum class CaptureStatus : int { None = 0 };
enum class StreamFlags : unsigned { NonBlocking = 1 };
enum class EventFlags : unsigned { Timed = 0, Untimed = 2 };
enum class HostMemoryFlags : unsigned { Mapped = 2 };

/// `CUlaunchAttribute`, for those whose value is one or more ints.
struct LaunchAttribute {
  enum class Id : int { ClusterDimension = 4, ProgrammaticStreamSerialization = 6 };

  Id id;
  alignas(8) std::array<int, 16> value;
};
static_assert(sizeof(LaunchAttribute) == 72);

/// `CUlaunchConfig`.
struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  StreamHandle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};
static_assert(sizeof(LaunchConfig) == 56);

struct Symbol {
  const char* name;
  void* address;

  /// Raises the error for a call that gave `result`.
  [[noreturn]] void refuse(Result result) const;
};

/// A function of the driver. Calling it raises an error unless it succeeds.
template <class... Args>
class Call {
 public:
  Call(Symbol symbol) : symbol_(symbol) {}

  void operator()(Args... args) const { check(attempt(args...)); }
  Result attempt(Args... args) const noexcept {
    return reinterpret_cast<Result (*)(Args...)>(symbol_.address)(args...);
  }
  void check(Result result) const {
    if (result != Result::Success) symbol_.refuse(result);
  }

 private:
  Symbol symbol_;
};

class Driver {
  void* library_;
  Symbol find(const char* name) const;
  Driver();

 public:
  /// Fails if there is no driver or GPU, if the driver is too old, and in a child of `fork`.
  static const Driver& get();
  /// Whether this process is a child of one that had started the driver. It must then make no call.
  static bool is_inherited() noexcept;

  /// 12030 for CUDA 12.3.
  int version;

  Call<unsigned> init = find("cuInit");
  Call<Result, const char**> error_name = find("cuGetErrorName");
  Call<Result, const char**> error_text = find("cuGetErrorString");

  Call<int*, int> get_device = find("cuDeviceGet");
  Call<char*, int, int> device_name = find("cuDeviceGetName");
  Call<int*, DeviceAttribute, int> device_attribute = find("cuDeviceGetAttribute");

  Call<ContextHandle*, int> retain_primary_context = find("cuDevicePrimaryCtxRetain");
  Call<ContextHandle*> current_context = find("cuCtxGetCurrent");
  Call<int*> current_device = find("cuCtxGetDevice");
  Call<ContextHandle> push_context = find("cuCtxPushCurrent_v2");
  Call<ContextHandle*> pop_context = find("cuCtxPopCurrent_v2");
  Call<> synchronize_context = find("cuCtxSynchronize");

  Call<ModuleHandle*, const void*, unsigned, JitOption*, void**> load_module =
      find("cuModuleLoadDataEx");
  Call<ModuleHandle> unload_module = find("cuModuleUnload");
  Call<FunctionHandle*, ModuleHandle, const char*> get_function = find("cuModuleGetFunction");
  Call<FunctionHandle, FunctionAttribute, int> set_function_attribute = find("cuFuncSetAttribute");
  Call<const LaunchConfig*, FunctionHandle, void**, void**> launch = find("cuLaunchKernelEx");

  Call<Address*, std::size_t> allocate = find("cuMemAlloc_v2");
  Call<Address> free = find("cuMemFree_v2");
  Call<std::byte**, std::size_t, HostMemoryFlags> allocate_pinned = find("cuMemHostAlloc");
  Call<std::byte*> free_pinned = find("cuMemFreeHost");
  Call<Address, unsigned char, std::size_t, StreamHandle> fill = find("cuMemsetD8Async");
  /// From memory that is not pinned, it has taken the bytes by the time that it returns.
  Call<Address, const void*, std::size_t, StreamHandle> upload = find("cuMemcpyHtoDAsync_v2");
  Call<void*, const std::byte*, std::size_t, StreamHandle> download = find("cuMemcpyDtoHAsync_v2");
  Call<Address, const std::byte*, std::size_t, StreamHandle> copy = find("cuMemcpyDtoDAsync_v2");

  Call<StreamHandle*, StreamFlags> create_stream = find("cuStreamCreate");
  Call<StreamHandle> destroy_stream = find("cuStreamDestroy_v2");
  Call<StreamHandle> synchronize_stream = find("cuStreamSynchronize");
  Call<StreamHandle, EventHandle, unsigned> wait_for_event = find("cuStreamWaitEvent");

  Call<EventHandle*, EventFlags> create_event = find("cuEventCreate");
  Call<EventHandle> destroy_event = find("cuEventDestroy_v2");
  Call<EventHandle, StreamHandle> record_event = find("cuEventRecord");
  Call<EventHandle> synchronize_event = find("cuEventSynchronize");
  Call<float*, EventHandle, EventHandle> milliseconds_between = find("cuEventElapsedTime");

  Call<StreamHandle, CaptureMode> begin_capture = find("cuStreamBeginCapture_v2");
  Call<StreamHandle, GraphHandle*> end_capture = find("cuStreamEndCapture");
  Call<StreamHandle, CaptureStatus*> capture_status = find("cuStreamIsCapturing");
  Call<GraphHandle> destroy_graph = find("cuGraphDestroy");
  Call<ExecutableHandle*, GraphHandle, unsigned long long> instantiate =
      find("cuGraphInstantiateWithFlags");
  Call<ExecutableHandle> destroy_executable = find("cuGraphExecDestroy");
  Call<ExecutableHandle, StreamHandle> launch_graph = find("cuGraphLaunch");
};

/// One for each GPU, which lasts as long as the process. Tenon works in its primary context, as
/// CUDA's runtime does, so it shares memory and streams with PyTorch and the like.
class Gpu {
 public:
  /// The GPU of the calling thread's context, or else the first. The error says why there is none.
  static const Gpu& at_hand();
  static const Gpu& numbered(int ordinal);

  /// It is made on first use, since it takes time and memory.
  ContextHandle context() const;
  /// Returns when all the work in the context is done, whoever gave it.
  void drain() const;
  /// Holds `drain` off, which would spoil a capture.
  std::unique_lock<std::mutex> lock_for_capture() const { return std::unique_lock(capturing_); }
  /// Puts what is given to stream `later` from now on after what stream `earlier` has been given.
  void order_streams(std::uintptr_t earlier, std::uintptr_t later) const;

  const Driver& driver;
  int ordinal;
  std::string name;
  /// 80 for compute capability 8.0.
  int capability;
  int multiprocessors;

 private:
  explicit Gpu(int number);

  int device_ = 0;
  mutable std::atomic<ContextHandle> context_ = nullptr;
  mutable std::mutex capturing_;
};

/// Makes a GPU's context the thread's current one, and in the end puts back the caller's.
class CurrentContext {
 public:
  explicit CurrentContext(const Gpu& gpu);
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext();

 private:
  const Driver& driver_;
  bool is_pushed_ = false;
};

}  // namespace tenon::cuda
