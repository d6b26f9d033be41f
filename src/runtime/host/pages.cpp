// The guard of a paged cache. The kernels that reach a pool trust what this lets through.
#include <algorithm>

#include "runtime/host/kernels.h"
#include "support/error.h"
#include "support/row_place.h"

namespace tenon::host {
namespace {

/// An entry of the table that the run can see.
struct PageUse {
  int64_t page;
  int64_t sequence;
  int64_t column;
  bool is_written;
};

/// Sequences may share a page of a common prefix, which has the same positions in each.
void require_apart(std::vector<PageUse> uses) {
  std::ranges::sort(uses, {}, &PageUse::page);
  const auto clash = std::ranges::adjacent_find(uses, [](const PageUse& a, const PageUse& b) {
    return a.page == b.page && (a.is_written || b.is_written || a.column != b.column);
  });
  if (clash == uses.end()) return;
  fail("the sequences {} and {} both have page {}, which {}",
       std::min(clash[0].sequence, clash[1].sequence),
       std::max(clash[0].sequence, clash[1].sequence), clash->page,
       clash[0].column != clash[1].column ? "cannot hold two ranges of positions"
                                          : "this run writes");
}

}  // namespace

void place_rows(const HostCall& call) {
  const auto sequences = elements<const int64_t>(call.inputs[0]);
  const auto positions = elements<const int64_t>(call.inputs[1]);
  const auto table = elements<const int64_t>(call.inputs[2]);
  const int64_t lines = call.inputs[2].shape[0];
  const int64_t columns = call.inputs[2].shape[1];
  const int64_t pages = integer(call, "pages");
  const int64_t slots = integer(call, "slots");
  const int64_t window = integer(call, "window");

  std::vector<PageUse> uses;
  for (int64_t i = 0; i < std::ssize(sequences); ++i) {
    const int64_t sequence = sequences[i];
    const int64_t position = positions[i];
    if (sequence < 0 || sequence >= lines || position < 0 || position / slots >= columns)
      fail("the page table has no position {} of sequence {}", position, sequence);
    const bool starts = i == 0 || sequence > sequences[i - 1];
    if (!starts && (sequence != sequences[i - 1] || position != positions[i - 1] + 1))
      fail("row {} is out of order: sequences must rise, and positions follow each other", i);

    const auto line = row(table, sequence, columns);
    const int64_t own = position / slots;
    const int64_t first_seen = window > 0 ? std::max<int64_t>(position - window + 1, 0) / slots : 0;
    for (int64_t column = starts ? first_seen : uses.back().column + 1; column <= own; ++column) {
      if (line[column] < 0 || line[column] >= pages)
        fail("sequence {} has page {}, and the pools have {}", sequence, line[column], pages);
      uses.push_back({line[column], sequence, column, column == own});
    }
    const auto place = row(elements<int64_t>(call.result), i, RowPlace::Columns);
    place[RowPlace::Sequence] = sequence;
    place[RowPlace::Position] = position;
    place[RowPlace::Page] = line[own];
    place[RowPlace::Slot] = position % slots;
  }
  require_apart(std::move(uses));
}

}  // namespace tenon::host
