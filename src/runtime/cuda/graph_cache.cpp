#include "runtime/cuda/graph_cache.h"

#include <algorithm>
#include <limits>

namespace tenon::cuda {
namespace {

constexpr std::size_t most_graphs = 16;
/// For each multiprocessor. Beyond this, the blocks are so many that they end together.
constexpr int64_t most_blocks = 64;
/// For each multiprocessor: enough to keep it busy, however many tiles there come to be.
constexpr int64_t blocks_for_growth = 4;
/// A block without a tile ends at once, so a few of them for each one with a tile cost little.
constexpr int64_t most_blocks_for_a_tile = 4;
constexpr int64_t unbounded = std::numeric_limits<int64_t>::max();

}  // namespace

void GraphCache::submit(const Batch& batch, Launcher& launcher, Transfers& transfers,
                        StreamHandle stream) {
  upload_changes(batch, transfers, stream);
  if (!batch.marks.empty())
    return launcher.launch(batch, exact_grids(batch), records_.get(), stream);

  const auto suitable =
      std::ranges::find_if(graphs_, [&](const Graph& graph) { return graph.suits(batch); });
  if (suitable != graphs_.end()) {
    graphs_.splice(graphs_.begin(), graphs_, suitable);
  } else if (missed_.empty()) {
    // Capturing costs several times as much as launching, and these sizes may never come again.
    missed_ = exact_grids(batch);
    return launcher.launch(batch, missed_, records_.get(), stream);
  } else {
    graphs_.push_front(capture(batch, launcher));
    missed_.clear();
    if (graphs_.size() > most_graphs) graphs_.pop_back();  // the driver lets it finish
  }
  program_.gpu().driver.launch_graph(graphs_.front().executable.get(), stream);
}

bool GraphCache::Graph::suits(const Batch& batch) const {
  return std::ranges::equal(ranges, batch.entries, [](Range range, const Batch::Entry& entry) {
    return range.least <= entry.tiles && entry.tiles <= range.most;
  });
}

void GraphCache::upload_changes(const Batch& batch, Transfers& transfers, StreamHandle stream) {
  const std::vector<int64_t>& records = batch.records;
  std::span changed(records);
  if (!uploaded_.empty()) {
    const auto begin = std::ranges::mismatch(records, uploaded_).in1;
    if (begin == records.end()) return;
    changed = {begin,
               std::mismatch(records.rbegin(), records.rend(), uploaded_.rbegin()).first.base()};
  }
  uploaded_.clear();  // in case the upload fails
  const int64_t offset = (changed.data() - records.data()) * int64_t{sizeof(int64_t)};
  transfers.upload(std::as_bytes(changed), records_.get() + offset, stream);
  uploaded_ = records;
}

Grids GraphCache::exact_grids(const Batch& batch) const {
  Grids grids;
  for (const Batch::Entry& entry : batch.entries)
    grids.push_back(std::min(entry.tiles, most_blocks * program_.gpu().multiprocessors));
  return grids;
}

GraphCache::Graph GraphCache::capture(const Batch& batch, Launcher& launcher) const {
  const int64_t wave = program_.gpu().multiprocessors;
  Grids grids = exact_grids(batch);
  std::vector<Range> ranges(grids.size(), {0, 0});
  for (std::size_t i = 0; i < grids.size(); ++i) {
    int64_t blocks = grids[i];
    if (blocks == 0) continue;
    if (program_.kernel(*batch.entries[i].step).grows) {
      grids[i] = std::max(blocks, blocks_for_growth * wave);
      ranges[i] = {1, unbounded};
      continue;
    }
    // Tiles that have changed are likely to change again.
    if (blocks != missed_[i]) blocks = std::clamp(blocks + blocks / 2, wave, most_blocks * wave);
    grids[i] = blocks;
    ranges[i] = {blocks <= wave ? 1 : std::max<int64_t>(blocks / most_blocks_for_a_tile, 1),
                 blocks == most_blocks * wave ? unbounded : blocks};
  }
  return {std::move(ranges), launcher.capture(batch, grids, records_.get())};
}

}  // namespace tenon::cuda
