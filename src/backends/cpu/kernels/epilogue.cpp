#include "backends/cpu/kernels/epilogue.h"

namespace tenon {

void Epilogue::finish(std::span<Scope> vectors) const {
  for (const Step::Store& store : stores_) store_together(vectors, store.target, store.value);
}

void Epilogue::finish_panel(const Loop& column, const TileShape& tile, const Val& panel,
                            const std::function<void(const Row&)>& for_each_row) const {
  KernelBuilder& b = *panel.builder;
  const Size columns = column.count();
  const Val first = panel * tile.width();
  const auto with_sums = [](Scope lanes, const std::vector<Ptr>& sums, const Val& offset) {
    std::vector<Val> values;
    values.reserve(sums.size());
    for (const Ptr& own : sums) values.push_back(load(own + offset, lanes.lanes()));
    lanes.set_accumulators(std::move(values));
    return lanes;
  };
  const auto whole = [&](const Scope& row, const std::vector<Ptr>& sums) {
    std::vector<Scope> vectors;
    for (int64_t offset = 0; offset < tile.width(); offset += tile.lanes) {
      vectors.push_back(with_sums(row.with_lanes(column.index(), first + offset, tile.lanes), sums,
                                  b.integer(offset)));
    }
    finish(vectors);
  };
  const auto partial = [&](const Scope& row, const std::vector<Ptr>& sums) {
    const auto finish_one = [&](Scope lanes) { finish({&lanes, 1}); };
    if (column.is_single()) return finish_one(with_sums(row.inner(), sums, b.integer(0)));
    row.for_lanes(column.index(), first, b.size(columns), tile.lanes, [&](Scope& lanes) {
      finish_one(with_sums(lanes.inner(), sums, lanes.scalar(column.index()) - first));
    });
  };
  if (floor_mod(columns, tile.width()) == 0) return for_each_row(whole);
  if (known_at_most(columns, tile.width())) return for_each_row(partial);
  b.if_else(
      first + tile.width() <= b.size(columns), [&] { for_each_row(whole); },
      [&] { for_each_row(partial); });
}

}  // namespace tenon
