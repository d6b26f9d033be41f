#include "runtime/cuda/launcher.h"

#include <algorithm>

#include "tenon/support/arithmetic.h"

namespace tenon::cuda {
namespace {

/// Hopper can start a kernel early, and from CUDA 12.3 on a graph can say so.
bool can_start_early(const Gpu& gpu) { return gpu.capability >= 90 && gpu.driver.version >= 12030; }

/// Calls `visit` with each entry that this one waits for. Earlier batches are ahead of it anyway.
template <class Visit>
void for_each_awaited(const Batch& batch, const Batch::Entry& entry, const Visit& visit) {
  for (const int position : entry.step->after) {
    if (position >= batch.position) visit(static_cast<std::size_t>(position - batch.position));
  }
}

}  // namespace

void Launcher::launch(const Batch& batch, const Grids& grids, Address records,
                      StreamHandle stream) {
  if (!batch.marks.empty()) return launch_in_turn(batch, grids, records, stream);
  prepare(batch);
  try {
    launch_side_by_side(batch, grids, records, stream);
  } catch (const Error&) {
    clean_up(gpu_, [&] { gpu_.drain(); });  // nothing has joined the other streams
    throw;
  }
}

OwnedExecutable Launcher::capture(const Batch& batch, const Grids& grids, Address records) {
  const Driver& driver = gpu_.driver;
  prepare(batch);
  const StreamHandle origin = streams_[0].get();
  GraphHandle captured = nullptr;
  {
    const auto lock = gpu_.lock_for_capture();
    driver.begin_capture(origin, CaptureMode::Relaxed);
    try {
      launch_side_by_side(batch, grids, records, origin);
    } catch (...) {
      driver.end_capture.attempt(origin, &captured);
      const OwnedGraph unfinished(captured, {&gpu_});
      throw;
    }
    driver.end_capture(origin, &captured);
  }
  const OwnedGraph graph(captured, {&gpu_});
  ExecutableHandle executable = nullptr;
  driver.instantiate(&executable, graph.get(), 0);
  return {executable, {&gpu_}};
}

void Launcher::prepare(const Batch& batch) {
  if (!junction_) junction_ = new_event(gpu_, EventFlags::Untimed);
  events_.resize(std::max(events_.size(), batch.entries.size()));
  for (const Batch::Entry& entry : batch.entries) {
    while (std::ssize(streams_) <= entry.step->stream) streams_.push_back(new_stream(gpu_));
    for_each_awaited(batch, entry, [&](std::size_t awaited) {
      if (!events_[awaited]) events_[awaited] = new_event(gpu_, EventFlags::Untimed);
    });
  }
}

void Launcher::launch_in_turn(const Batch& batch, const Grids& grids, Address records,
                              StreamHandle stream) {
  std::size_t next = 0;
  const auto launch_up_to = [&](std::size_t end) {
    for (Lane lane{stream}; next < end; ++next)
      launch_one(batch.entries[next], grids[next], records, lane);
  };
  for (const Batch::Mark& mark : batch.marks) {
    launch_up_to(mark.entries);
    gpu_.driver.record_event(mark.event, stream);
  }
  launch_up_to(batch.entries.size());
}

void Launcher::launch_side_by_side(const Batch& batch, const Grids& grids, Address records,
                                   StreamHandle stream) {
  std::map<int, Lane> lanes{{0, {stream}}};
  std::vector<bool> is_awaited(batch.entries.size());
  for (const Batch::Entry& entry : batch.entries) {
    const int number = entry.step->stream;
    const auto [lane, is_new] = lanes.try_emplace(number, Lane{streams_[number].get()});
    if (is_new) order(lanes[0], lane->second);
    for_each_awaited(batch, entry, [&](std::size_t awaited) { is_awaited[awaited] = true; });
  }

  for (std::size_t i = 0; i < batch.entries.size(); ++i) {
    const Batch::Entry& entry = batch.entries[i];
    Lane& lane = lanes[entry.step->stream];
    for_each_awaited(batch, entry, [&](std::size_t awaited) {
      gpu_.driver.wait_for_event(lane.stream, events_[awaited].get(), 0);
      lane.ends_in_kernel = false;
    });
    launch_one(entry, grids[i], records, lane);
    if (!is_awaited[i]) continue;
    gpu_.driver.record_event(events_[i].get(), lane.stream);
    lane.ends_in_kernel = false;
  }

  for (const auto& [number, lane] : lanes) {
    if (number != 0) order(lane, lanes[0]);
  }
}

void Launcher::order(const Lane& earlier, const Lane& later) const {
  gpu_.driver.record_event(junction_.get(), earlier.stream);
  gpu_.driver.wait_for_event(later.stream, junction_.get(), 0);
}

void Launcher::launch_one(const Batch::Entry& entry, unsigned blocks, Address records,
                          Lane& lane) const {
  if (blocks == 0) return;
  const plan::GridLaunchT& grid = *entry.step->grid;
  using enum LaunchAttribute::Id;
  std::array<LaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (grid.starts_early && lane.ends_in_kernel && can_start_early(gpu_))
    attributes[count++] = {ProgrammaticStreamSerialization, {1}};
  if (grid.cluster > 1) attributes[count++] = {ClusterDimension, {grid.cluster, 1, 1}};
  const LaunchConfig config{.grid = {static_cast<unsigned>(round_up(blocks, grid.cluster)), 1, 1},
                            .block = {static_cast<unsigned>(grid.threads), 1, 1},
                            .shared_bytes = static_cast<unsigned>(grid.shared_bytes),
                            .stream = lane.stream,
                            .attributes = attributes.data(),
                            .attribute_count = count};
  Address record = records + entry.record * sizeof(int64_t);
  void* parameter = &record;
  gpu_.driver.launch(&config, program_.kernel(*entry.step).function, &parameter, nullptr);
  lane.ends_in_kernel = true;
}

}  // namespace tenon::cuda
