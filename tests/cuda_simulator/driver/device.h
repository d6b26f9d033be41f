// The one simulated GPU, and what the entry points of the driver API share.
#pragma once

#include <unistd.h>

#include <atomic>
#include <map>
#include <set>
#include <thread>

#include "driver/scheduler.h"

#define DRIVER_API extern "C" [[gnu::visibility("default")]]

namespace simulator {

/// Each is read from the environment variable TENON_SIMULATOR_<NAME> when the library is first
/// used.
struct Settings {
  u64 driver_version = 12080;
  u64 capability = 90;
  u64 memory = u64{8} << 30;
  u64 devices = 1;
  u64 multiprocessors = 4;
  u64 seed = 1;

  static Settings from_environment();
  u64 max_shared_bytes() const;
};

/// What a kernel may have without asking by `cuFuncSetAttribute`.
inline constexpr u64 default_shared_bytes = 48 << 10;

struct Function {
  std::shared_ptr<Kernel> kernel;
  u64 max_dynamic_shared_bytes;
};

struct Module {
  std::map<std::string, Function*> functions;
  std::vector<u64> variables;
};

struct Graph {
  struct Node {
    Work work;
    std::set<int> after;
  };
  std::vector<Node> nodes;
};

struct Executable {
  Graph graph;
  TaskPointer last_launch;
};

struct Stream;

struct Capture {
  enum Mode { Global, ThreadLocal, Relaxed };
  Mode mode;
  std::thread::id thread;
  Stream* origin;
  Graph graph;
  bool is_invalid = false;
  bool has_ended = false;
};

/// How far a stream has come, which is also what an event remembers.
struct Progress {
  TaskPointer last;
  std::shared_ptr<Capture> capture;
  std::set<int> nodes;  ///< Those of the capture that come last.
};

struct Stream : Progress {
  /// Whether it takes turns with the legacy default stream.
  bool is_blocking = false;
};

struct Event : Progress {
  bool is_timed = false;
};

/// Objects of one kind. A handle that is stale or of another kind is refused.
template <class T>
class Handles {
 public:
  T* add(T value) {
    auto owned = std::make_unique<T>(std::move(value));
    T* handle = owned.get();
    objects_[handle] = std::move(owned);
    return handle;
  }
  T& operator[](T* handle) const {
    if (!objects_.contains(handle)) fail(Status::InvalidHandle, "no such handle");
    return *handle;
  }
  void remove(T* handle) { objects_.erase(&(*this)[handle]); }
  const auto& all() const { return objects_; }

 private:
  std::map<T*, std::unique_ptr<T>> objects_;
};

struct Device {
  Device();

  /// Takes the handles that stand for default streams too.
  Stream& stream(Stream* handle);
  /// Adds to the stream, or to the graph that it is capturing.
  void enqueue(Stream& stream, Work work, std::vector<TaskPointer> also_after = {});
  void wait(const TaskPointer& task);
  void wait_for_all();
  /// For calls that may not come during a capture: any at all, or one whose mode forbids them.
  void forbid_in_capture(bool even_relaxed);
  void count(const std::string& name, u64 amount = 1) { totals[name] += amount; }

  Settings settings = Settings::from_environment();
  std::atomic<pid_t> initialised_in = 0;
  bool has_shut_down = false;
  int context_references = 0;
  GlobalMemory memory;
  Scheduler scheduler;
  Stream legacy_stream;
  Handles<Stream> streams;
  Handles<Event> events;
  Handles<Module> modules;
  Handles<Function> functions;
  Handles<Graph> graphs;
  Handles<Executable> executables;

  std::map<std::string, u64> totals;
  std::map<std::string, Counters> kernel_counters;
  std::string last_refusal;

 private:
  void run_kernel(Task& task, std::mt19937_64& random);

  u32 launches_ = 0;
};

/// Fails the capture as well as the call.
[[noreturn]] void spoil(Capture& capture, Status status, const char* why);

/// The calling thread's stack of contexts. The only context is the device itself.
std::vector<Device*>& context_stack();

enum class Needs { Nothing, Initialisation, Context };

/// Runs the body of an entry point, one thread at a time, and turns a fault into its status.
Status enter(Needs needs, const std::function<void(Device&)>& body);
inline Status enter(const std::function<void(Device&)>& body) {
  return enter(Needs::Context, body);
}

inline void require(bool holds, const char* otherwise) {
  if (!holds) fail(Status::InvalidValue, otherwise);
}

}  // namespace simulator
