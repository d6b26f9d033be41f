// Turns a panel's sums into results.
#include "backends/cpu/kernels/product.h"

namespace tenon {

void emit_epilogue(const Step::Store& epilogue, const Size& column, const TileShape& tile,
                   const Val& panel, const std::function<void(const RowEpilogue&)>& for_each_row) {
  KernelBuilder& b = *panel.builder;
  const Size columns = count_of(column);
  const Val first = panel * tile.width();
  const auto finish = [&](Scope& lanes, const Ptr& sums) {
    lanes.set_accumulator(load(sums, lanes.lanes()));
    lanes.store(epilogue.target, lanes(epilogue.value));
  };
  const auto whole = [&](const Scope& row, const Ptr& sums) {
    std::vector<Scope> vectors;
    for (int64_t offset = 0; offset < tile.width(); offset += tile.lanes) {
      vectors.push_back(row.with_lanes(column, first + offset, tile.lanes));
      vectors.back().set_accumulator(load(sums + offset, tile.lanes));
    }
    store_together(vectors, epilogue.target, epilogue.value);
  };
  const auto partial = [&](const Scope& row, const Ptr& sums) {
    Scope single = row.inner();
    if (column == 0) return finish(single, sums);
    row.for_lanes(column, first, b.size(columns), tile.lanes,
                  [&](Scope& lanes) { finish(lanes, sums + (lanes.scalar(column) - first)); });
  };
  if (floor_mod(columns, tile.width()) == 0) return for_each_row(whole);
  if (known_at_most(columns, tile.width())) return for_each_row(partial);
  b.if_else(
      first + tile.width() <= b.size(columns), [&] { for_each_row(whole); },
      [&] { for_each_row(partial); });
}

}  // namespace tenon
