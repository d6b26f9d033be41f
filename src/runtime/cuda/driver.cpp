#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <map>

#include "runtime/cuda/handles.h"
#include "support/error.h"

namespace tenon::cuda {
namespace {

constexpr int oldest_version = 12000;

/// The driver's threads and its channels to the GPU stay behind in the parent.
std::atomic<bool> is_child_of_fork = false;

void* open_library() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) fail("NVIDIA's driver cannot be loaded ({})", dlerror());
  return library;
}

/// It comes before the other functions are looked up, since an old driver lacks some.
int checked_version(Symbol get_version) {
  int version = 0;
  if (Call<int*>(get_version).attempt(&version) != Result::Success)
    fail("libcuda.so.1 is a stub, and not NVIDIA's driver");
  if (version < oldest_version) {
    fail("NVIDIA's driver is for CUDA {}.{}, and Tenon needs {}.0 or later; update the driver",
         version / 1000, version % 1000 / 10, oldest_version / 1000);
  }
  return version;
}

std::string describe(const Driver& driver, Result result) {
  const char* name = nullptr;
  const char* text = nullptr;
  driver.error_name.attempt(result, &name);
  driver.error_text.attempt(result, &text);
  if (name == nullptr || text == nullptr) return fmt::format("error {}", static_cast<int>(result));
  return fmt::format("{} ({})", text, name);
}

void refuse_if_inherited() {
  if (!Driver::is_inherited()) return;
  fail(
      "the GPU cannot be used after fork, since the parent process had started NVIDIA's driver; "
      "start the process with spawn");
}

}  // namespace

void Symbol::refuse(Result result) const {
  const std::string cause = describe(Driver::get(), result);
  if (result == Result::OutOfMemory) fail("out of GPU memory in {}: {}", name, cause);
  fail("NVIDIA's driver failed in {}: {}", name, cause);
}

Driver::Driver() : library_(open_library()), version(checked_version(find("cuDriverGetVersion"))) {
  const Result result = init.attempt(0);
  if (result == Result::NoDevice) fail("NVIDIA's driver finds no GPU");
  if (result != Result::Success) {
    fail("NVIDIA's driver cannot start: {}{}", describe(*this, result),
         result == Result::NotInitialized ? "; it cannot be used after fork" : "");
  }
  pthread_atfork(nullptr, nullptr, [] { is_child_of_fork = true; });
}

Symbol Driver::find(const char* name) const {
  void* address = dlsym(library_, name);
  if (address == nullptr) fail("NVIDIA's driver lacks {}; update the driver", name);
  return {name, address};
}

const Driver& Driver::get() {
  refuse_if_inherited();
  static const Driver driver;
  return driver;
}

bool Driver::is_inherited() noexcept { return is_child_of_fork.load(std::memory_order_relaxed); }

const Gpu& Gpu::at_hand() {
  const Driver& driver = Driver::get();
  ContextHandle context = nullptr;
  driver.current_context(&context);
  int ordinal = 0;
  if (context != nullptr) driver.current_device(&ordinal);
  return numbered(ordinal);
}

const Gpu& Gpu::numbered(int ordinal) {
  refuse_if_inherited();
  // Never destroyed, since a tensor may be freed after the statics are.
  static auto& known = *new std::pair<std::mutex, std::map<int, const Gpu*>>;
  const std::lock_guard lock(known.first);
  const Gpu*& gpu = known.second[ordinal];
  if (gpu == nullptr) gpu = new Gpu(ordinal);
  return *gpu;
}

Gpu::Gpu(int number) : driver(Driver::get()), ordinal(number) {
  driver.get_device(&device_, number);
  std::array<char, 256> text{};
  driver.device_name(text.data(), text.size() - 1, device_);
  name = text.data();
  const auto attribute = [&](DeviceAttribute which) {
    int value = 0;
    driver.device_attribute(&value, which, device_);
    return value;
  };
  capability =
      10 * attribute(DeviceAttribute::MajorVersion) + attribute(DeviceAttribute::MinorVersion);
  multiprocessors = attribute(DeviceAttribute::Multiprocessors);
}

ContextHandle Gpu::context() const {
  refuse_if_inherited();
  ContextHandle context = context_.load();
  if (context != nullptr) return context;
  // Threads that race here get the same one, and it is never released.
  driver.retain_primary_context(&context, device_);
  return context_ = context;
}

void Gpu::drain() const {
  const CurrentContext current(*this);
  const auto lock = lock_for_capture();
  driver.synchronize_context();
}

void Gpu::order_streams(std::uintptr_t earlier, std::uintptr_t later) const {
  if (earlier == later) return;
  const CurrentContext current(*this);
  const OwnedEvent event = new_event(*this, EventFlags::Untimed);
  driver.record_event(event.get(), reinterpret_cast<StreamHandle>(earlier));
  driver.wait_for_event(reinterpret_cast<StreamHandle>(later), event.get(), 0);
}

CurrentContext::CurrentContext(const Gpu& gpu) : driver_(gpu.driver) {
  const ContextHandle wanted = gpu.context();
  ContextHandle current = nullptr;
  driver_.current_context(&current);
  if (current == wanted) return;
  driver_.push_context(wanted);
  is_pushed_ = true;
}

CurrentContext::~CurrentContext() {
  ContextHandle popped = nullptr;
  if (is_pushed_) driver_.pop_context.attempt(&popped);
}

}  // namespace tenon::cuda
