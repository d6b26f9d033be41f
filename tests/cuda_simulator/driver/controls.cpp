// Entry points that a real driver lacks, by which tests watch and steer the simulator.
#include <utility>

#include "driver/device.h"

namespace simulator {
namespace {

void write_counters(std::ostream& out, const Counters& counters) {
  out << "{\"launches\":" << counters.launches
      << ",\"cluster_launches\":" << counters.cluster_launches
      << ",\"sectors_read\":" << counters.sectors_read << ",\"bytes_read\":" << counters.bytes_read
      << ",\"sectors_written\":" << counters.sectors_written
      << ",\"bytes_written\":" << counters.bytes_written
      << ",\"shared_requests\":" << counters.shared_requests
      << ",\"bank_conflicts\":" << counters.bank_conflicts
      << ",\"host_bytes_read\":" << counters.host_bytes_read
      << ",\"host_bytes_written\":" << counters.host_bytes_written
      << ",\"matrix_instructions\":" << counters.matrix_instructions << "}";
}

/// It lasts until the thread asks for another.
const char* text_from(const std::function<std::string(Device&)>& make) {
  thread_local std::string text;
  enter(Needs::Nothing, [&](Device& device) { text = make(device); });
  return text.c_str();
}

}  // namespace

/// JSON: the totals, what is alive now, and under "kernels" the counters of each kernel name.
DRIVER_API const char* simulator_counters() {
  return text_from([](Device& device) {
    std::ostringstream out;
    out << "{";
    for (const auto& [name, total] : device.totals) out << '"' << name << "\":" << total << ",";
    out << "\"live_bytes\":" << device.memory.device_bytes()
        << ",\"live_graphs\":" << device.executables.all().size()
        << ",\"live_modules\":" << device.modules.all().size()
        << ",\"live_streams\":" << device.streams.all().size()
        << ",\"live_events\":" << device.events.all().size() << ",\"kernels\":{";
    const char* separator = "";
    for (const auto& [name, counters] : device.kernel_counters) {
      out << std::exchange(separator, ",") << '"' << name << "\":";
      write_counters(out, counters);
    }
    return out.str() + "}}";
  });
}

/// Finishes the work that is pending, so that none of it is counted afterwards.
DRIVER_API void simulator_reset_counters() {
  enter(Needs::Nothing, [](Device& device) {
    device.scheduler.finish_all();
    device.totals.clear();
    device.kernel_counters.clear();
  });
}

/// Finishes the work that is pending. Gives the fault on the device, or "", and recovers from it.
DRIVER_API const char* simulator_take_fault() {
  return text_from([](Device& device) {
    device.scheduler.finish_all();
    return std::exchange(device.scheduler.fault, {}).value_or(Fault{}).message;
  });
}

/// Why the last call that failed did so.
DRIVER_API const char* simulator_last_refusal() {
  return text_from([](Device& device) { return device.last_refusal; });
}

DRIVER_API void simulator_seed(u64 seed) {
  enter(Needs::Nothing, [&](Device& device) { device.scheduler.seed(seed); });
}

/// As the driver does while the process exits, before some destructors have run.
DRIVER_API void simulator_shut_down() {
  enter(Needs::Nothing, [](Device& device) { device.has_shut_down = true; });
}

/// Sets the size of the device's memory, and gives the size that it had.
DRIVER_API u64 simulator_resize_memory(u64 bytes) {
  enter(Needs::Nothing, [&](Device& device) { std::swap(device.settings.memory, bytes); });
  return bytes;
}

}  // namespace simulator
