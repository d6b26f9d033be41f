// The driver API: streams, events, capture and graphs.
#include <algorithm>

#include "driver/device.h"

namespace simulator {
namespace {

/// The task that the host would wait for.
TaskPointer end_of(Device& device, Stream* handle) {
  Stream& stream = device.stream(handle);
  if (stream.capture) {
    spoil(*stream.capture, Status::CaptureUnsupported, "the host cannot wait for a capture");
  }
  device.enqueue(stream, {});
  return stream.last;
}

TaskPointer end_of(Device& device, Event* handle) {
  const Event& event = device.events[handle];
  if (event.capture) {
    spoil(*event.capture, Status::CapturedEvent, "the event was last recorded in a capture");
  }
  return event.last;
}

void query(Device& device, const TaskPointer& task) {
  device.scheduler.step();
  if (task != nullptr && !task->is_done) fail(Status::NotReady, "the work is not done");
}

void wait_for_event(Device& device, Stream& stream, const Event& event) {
  if (!event.capture) {
    if (!stream.capture) return device.enqueue(stream, {}, {event.last});
    if (!event.last) return;
    spoil(*stream.capture, Status::CaptureIsolation, "a capture waits for work outside it");
  }
  require(!event.capture->has_ended, "the event was recorded in a capture that has ended");
  if (stream.capture && stream.capture != event.capture) {
    spoil(*stream.capture, Status::CaptureMerge, "a capture waits for another");
  }
  if (&stream == &device.legacy_stream) {
    spoil(*event.capture, Status::CaptureImplicit, "the legacy stream cannot join a capture");
  }
  stream.capture = event.capture;
  stream.nodes.insert(event.nodes.begin(), event.nodes.end());
}

bool all_lead_to(const Graph& graph, std::set<int> reached) {
  for (int node = std::ssize(graph.nodes) - 1; node >= 0; --node) {
    if (!reached.contains(node)) return false;
    reached.insert(graph.nodes[node].after.begin(), graph.nodes[node].after.end());
  }
  return true;
}

Graph end_capture(Device& device, Stream& origin) {
  const std::shared_ptr<Capture> capture = origin.capture;
  if (!capture) fail(Status::IllegalState, "the stream is not capturing");
  if (capture->origin != &origin) {
    spoil(*capture, Status::CaptureUnmatched, "the capture began in another stream");
  }
  if (capture->mode != Capture::Relaxed && capture->thread != std::this_thread::get_id()) {
    spoil(*capture, Status::CaptureWrongThread, "the capture began in another thread");
  }
  const bool is_joined = all_lead_to(capture->graph, origin.nodes);
  capture->has_ended = true;
  for (const auto& [handle, stream] : device.streams.all()) {
    if (stream->capture != capture) continue;
    stream->capture = nullptr;
    stream->nodes.clear();
  }
  if (capture->is_invalid) fail(Status::CaptureInvalidated, "a call failed during the capture");
  if (!is_joined) fail(Status::CaptureUnjoined, "a stream has not joined the one that began");
  return std::move(capture->graph);
}

void launch_graph(Device& device, Executable& executable, Stream& stream) {
  if (stream.capture) spoil(*stream.capture, Status::CaptureUnsupported, "a graph in a capture");
  device.enqueue(stream, {}, {executable.last_launch});
  std::vector<TaskPointer> tasks;
  for (const Graph::Node& node : executable.graph.nodes) {
    if (node.work.launch && !node.work.launch->kernel->is_loaded) {
      fail(Status::InvalidHandle, "the module of a graph's kernel has been unloaded");
    }
    std::vector<TaskPointer> after = {stream.last};
    for (const int earlier : node.after) after.push_back(tasks[earlier]);
    tasks.push_back(device.scheduler.submit(node.work, after));
  }
  device.enqueue(stream, {}, std::move(tasks));
  executable.last_launch = stream.last;
  device.count("graph_launches");
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)

DRIVER_API Status cuStreamCreate(Stream** stream, unsigned flags) {
  return enter([&](Device& device) {
    require(flags <= 1, "unknown flags");
    *stream = device.streams.add({{}, flags == 0});
  });
}

DRIVER_API Status cuStreamDestroy_v2(Stream* stream) {
  return enter([&](Device& device) { device.streams.remove(stream); });
}

DRIVER_API Status cuStreamSynchronize(Stream* stream) {
  return enter([&](Device& device) { device.wait(end_of(device, stream)); });
}

DRIVER_API Status cuStreamWaitEvent(Stream* stream, Event* event, unsigned flags) {
  return enter([&](Device& device) {
    require(flags == 0, "unknown flags");
    wait_for_event(device, device.stream(stream), device.events[event]);
  });
}

DRIVER_API Status cuEventCreate(Event** event, unsigned flags) {
  return enter([&](Device& device) {
    constexpr unsigned blocking = 1, untimed = 2;
    require(flags <= (blocking | untimed), "unknown flags");
    *event = device.events.add({{}, (flags & untimed) == 0});
  });
}

DRIVER_API Status cuEventDestroy_v2(Event* event) {
  return enter([&](Device& device) { device.events.remove(event); });
}

DRIVER_API Status cuEventRecord(Event* event, Stream* handle) {
  return enter([&](Device& device) {
    Stream& stream = device.stream(handle);
    if (!stream.capture) device.enqueue(stream, {});
    static_cast<Progress&>(device.events[event]) = stream;
  });
}

DRIVER_API Status cuEventSynchronize(Event* event) {
  return enter([&](Device& device) { device.wait(end_of(device, event)); });
}

DRIVER_API Status cuEventQuery(Event* event) {
  return enter([&](Device& device) { query(device, end_of(device, event)); });
}

DRIVER_API Status cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  return enter([&](Device& device) {
    const auto time_of = [&](Event* event) {
      const TaskPointer task = end_of(device, event);
      if (!task || !event->is_timed) fail(Status::InvalidHandle, "the event has no time");
      if (!task->is_done) fail(Status::NotReady, "the event has not come");
      return task->finished_at;
    };
    *milliseconds = time_of(end) - time_of(start);
  });
}

DRIVER_API Status cuStreamBeginCapture_v2(Stream* handle, int mode) {
  return enter([&](Device& device) {
    Stream& stream = device.stream(handle);
    require(mode >= Capture::Global && mode <= Capture::Relaxed, "unknown mode");
    if (&stream == &device.legacy_stream) {
      fail(Status::CaptureUnsupported, "the legacy stream cannot be captured");
    }
    if (stream.capture) fail(Status::IllegalState, "the stream is capturing already");
    stream.capture = std::make_shared<Capture>(
        Capture{static_cast<Capture::Mode>(mode), std::this_thread::get_id(), &stream});
    device.count("captures");
  });
}

DRIVER_API Status cuStreamEndCapture(Stream* stream, Graph** graph) {
  *graph = nullptr;
  return enter([&](Device& device) {
    *graph = device.graphs.add(end_capture(device, device.stream(stream)));
  });
}

DRIVER_API Status cuStreamIsCapturing(Stream* stream, int* status) {
  return enter([&](Device& device) {
    const Capture* capture = device.stream(stream).capture.get();
    *status = capture == nullptr ? 0 : capture->is_invalid ? 2 : 1;
  });
}

DRIVER_API Status cuGraphDestroy(Graph* graph) {
  return enter([&](Device& device) { device.graphs.remove(graph); });
}

DRIVER_API Status cuGraphInstantiateWithFlags(Executable** executable, Graph* graph, u64 flags) {
  return enter([&](Device& device) {
    require(flags == 0, "unknown flags");
    *executable = device.executables.add({device.graphs[graph]});
    device.count("graph_instantiations");
  });
}

DRIVER_API Status cuGraphExecDestroy(Executable* executable) {
  return enter([&](Device& device) { device.executables.remove(executable); });
}

DRIVER_API Status cuGraphLaunch(Executable* executable, Stream* stream) {
  return enter([&](Device& device) {
    launch_graph(device, device.executables[executable], device.stream(stream));
  });
}

// NOLINTEND(readability-identifier-naming)

}  // namespace simulator
