#include "driver/device.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

namespace simulator {

Settings Settings::from_environment() {
  const auto read = [](const std::string& name, u64& value) {
    const char* text = std::getenv(("TENON_SIMULATOR_" + name).c_str());
    if (text != nullptr) value = std::strtoull(text, nullptr, 10);
  };
  Settings settings;
  read("DRIVER_VERSION", settings.driver_version);
  read("CAPABILITY", settings.capability);
  read("MEMORY", settings.memory);
  read("DEVICES", settings.devices);
  read("MULTIPROCESSORS", settings.multiprocessors);
  read("SEED", settings.seed);
  return settings;
}

u64 Settings::max_shared_bytes() const {
  if (capability == 90 || capability == 100) return 227 << 10;
  return (capability == 80 || capability == 87 ? 163 : 99) << 10;
}

Device::Device()
    : scheduler(settings.seed, [this](Task& task, auto& random) { run_kernel(task, random); }) {}

void Device::run_kernel(Task& task, std::mt19937_64& random) {
  const Launch& launch = *task.work.launch;
  std::ranges::sort(task.overlapping);
  task.overlapping.erase(std::ranges::unique(task.overlapping).begin(), task.overlapping.end());
  Grid grid{launch, memory, kernel_counters[launch.kernel->name], ++launches_, task.overlapping};
  run_grid(grid, random);
  if (!grid.passes_overlap_on) task.overlapping.clear();
  task.overlapping.push_back(grid.number);
}

Stream& Device::stream(Stream* handle) {
  constexpr u64 legacy = 1, per_thread = 2;
  const u64 number = reinterpret_cast<u64>(handle);
  if (number <= legacy) return legacy_stream;
  if (number != per_thread) return streams[handle];
  thread_local Stream* const own = streams.add({{}, true});
  return *own;
}

void Device::enqueue(Stream& stream, Work work, std::vector<TaskPointer> also_after) {
  if (stream.capture) {
    if (stream.capture->is_invalid) fail(Status::CaptureInvalidated, "the capture has failed");
    std::vector<Graph::Node>& nodes = stream.capture->graph.nodes;
    nodes.push_back({std::move(work), stream.nodes});
    stream.nodes = {static_cast<int>(nodes.size()) - 1};
    return;
  }
  if (stream.is_blocking) also_after.push_back(legacy_stream.last);
  if (&stream == &legacy_stream) {
    for (const auto& [handle, other] : streams.all()) {
      if (!other->is_blocking) continue;
      if (other->capture) {
        spoil(*other->capture, Status::CaptureImplicit,
              "the legacy stream would wait for a capture");
      }
      also_after.push_back(other->last);
    }
  }
  also_after.push_back(stream.last);
  stream.last = scheduler.submit(std::move(work), also_after);
}

void Device::wait(const TaskPointer& task) {
  count("synchronisations");
  scheduler.finish(task);
  if (scheduler.fault) throw *scheduler.fault;
}

void Device::wait_for_all() {
  scheduler.finish_all();
  wait(nullptr);
}

void Device::forbid_in_capture(bool even_relaxed) {
  for (const auto& [handle, stream] : streams.all()) {
    Capture* capture = stream->capture.get();
    if (capture == nullptr) continue;
    if (even_relaxed || capture->mode == Capture::Global ||
        (capture->mode == Capture::ThreadLocal && capture->thread == std::this_thread::get_id())) {
      spoil(*capture, Status::CaptureUnsupported, "this call may not come during a capture");
    }
  }
}

void spoil(Capture& capture, Status status, const char* why) {
  capture.is_invalid = true;
  fail(status, why);
}

std::vector<Device*>& context_stack() {
  // Never destroyed, since destructors of other libraries' objects may still call the driver.
  thread_local auto* const stack = new std::vector<Device*>;
  return *stack;
}

Status enter(Needs needs, const std::function<void(Device&)>& body) {
  static Device& device = *new Device;
  static std::mutex mutex;
  // In a child of `fork`, the mutex may be held by a thread that is gone.
  const pid_t owner = device.initialised_in;
  if (owner != 0 && owner != getpid()) return Status::NotInitialized;
  const std::lock_guard lock(mutex);
  if (needs != Needs::Nothing && device.has_shut_down) return Status::Deinitialized;
  if (needs == Needs::Context && device.scheduler.fault) return device.scheduler.fault->status;
  try {
    if (needs != Needs::Nothing && device.initialised_in == 0) {
      fail(Status::NotInitialized, "cuInit has not been called");
    }
    if (needs == Needs::Context && (context_stack().empty() || device.context_references == 0)) {
      fail(Status::InvalidContext, "the thread has no context");
    }
    body(device);
    return Status::Success;
  } catch (const Fault& fault) {
    device.last_refusal = fault.message;
    return fault.status;
  }
}

}  // namespace simulator
