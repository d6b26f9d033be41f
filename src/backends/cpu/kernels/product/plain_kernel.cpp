#include "backends/cpu/kernels/product/left_source.h"
#include "backends/cpu/kernels/product/micro_kernel.h"

namespace tenon {
namespace {

class PlainKernel final : public MicroKernel {
 public:
  PlainKernel(Step& step, const Product& product, const Blocking& blocking,
              const RightSources& rights)
      : b_(step.builder),
        p_(product),
        blocking_(blocking),
        rights_(rights),
        left_(step, product, blocking) {}

  void prepare() const override { left_.prepare(); }

  void add_slab(const Scope& matrix, const Val& first_row, int height, const Slab& slab,
                const Ptr& ahead, const ParkedSums& parked) const override {
    const TileShape& shape = blocking_.tile;
    const RegisterTile tile(b_, {height, slab.vectors, shape.lanes}, blocking_.instruction);
    const Val width = b_.integer(shape.width());
    b_.if_else(0 < slab.begin, [&] { tile.load_from(parked.sums, width); });
    left_.for_rows(matrix, first_row, height, [&](const LeftSource::Rows& rows) {
      along_depth({tile, slab, ahead, parked.totals}, rows, 0, b_.integer(0));
    });
    tile.store_to(parked.sums, width);
  }

  bool takes_lone_rows() const override { return left_.is_plain(); }

  void multiply_one_row(const Scope& matrix, std::size_t anchor, const Val& panel, const Val& count,
                        const ParkedSums& parked) const override {
    const RightSource& right = *rights_[anchor];
    const TileShape& shape = blocking_.tile;
    const RegisterTile tile(b_, {1, right.streams() * shape.vectors, shape.lanes},
                            blocking_.instruction);
    const auto add_steps = [&](const Val& first, const Val& steps) {
      right.stream(
          {matrix, panel, first, steps}, count, [&](const Val& k, const RightSource::Row& row) {
            tile.accumulate([&](int) { return left_.single_lane(matrix, first + k); }, row);
          });
    };
    blocking_.long_sum.add(tile, parked.totals, b_.integer(0), b_.size(p_.slices()), add_steps);
    tile.store_to(parked.sums, b_.integer(0));
  }

 private:
  /// What the depth loops of one tile share.
  struct Sweep {
    const RegisterTile& tile;
    const Slab& slab;
    Ptr ahead;
    Ptr totals;
  };

  /// `before` counts the positions of the outer levels that the slab has been through.
  void along_depth(const Sweep& sweep, const LeftSource::Rows& rows, std::size_t level,
                   const Val& before) const {
    const Loop& axis = p_.depth[level];
    const Val start = level == 0 ? sweep.slab.begin : b_.integer(0);
    const Val count = level == 0 ? sweep.slab.length : b_.size(axis.count());
    if (level + 1 == p_.depth.size()) return along_run(sweep, rows, start, count, before * count);
    b_.for_range(count, [&](const Val& i) {
      along_depth(sweep, left_.at(rows, axis, start + i), level + 1, before * count + i);
    });
  }

  /// `count` steps of the innermost axis from `start`, which are the slab's from `before`.
  void along_run(const Sweep& sweep, const LeftSource::Rows& rows, const Val& start,
                 const Val& count, const Val& before) const {
    const LeftSource::Run run = left_.run_from(rows, start);
    const auto add_step = [&](const Val& k, int64_t elements) {
      if (blocking_.prefetches_right) sweep.slab.prefetch.step(sweep.ahead, before + k);
      if (blocking_.prefetches_left) left_.prefetch(run, k);
      sweep.tile.accumulate([&](int row) { return left_.lane(run, row, k, elements); },
                            sweep.slab.right + (before + k) * blocking_.tile.width());
    };
    const auto add_steps = [&](const Val& first, const Val& length) {
      const bool is_ragged = p_.last_step_depth != 0;
      const Val has_rest = is_ragged
                               ? equal(start + first + length, b_.size(p_.depth.back().count()))
                               : b_.integer(0, DType::Bool);
      const Val whole = is_ragged ? length - convert(has_rest, DType::I64) : length;
      for_range_unrolled(whole, unrolling_for(sweep.tile, whole),
                         [&](const Val& k) { add_step(first + k, blocking_.instruction.depth); });
      b_.if_else(has_rest, [&] { add_step(first + whole, p_.last_step_depth); });
    };
    const Val done = sweep.slab.begin * b_.size(p_.steps_per_slice()) + before;
    blocking_.long_sum.add(sweep.tile, sweep.totals, done, count,
                           [&](const Val& first, const Val& length) {
                             b_.if_else(run.has_terms, [&] { add_steps(first, length); });
                           });
  }

  int unrolling_for(const RegisterTile& tile, const Val& steps) const {
    constexpr int usual = 4;
    const std::optional<int64_t> count = steps.constant();
    if (count && (*count <= usual || left_.needs_constant_steps()))
      return static_cast<int>(std::max<int64_t>(*count, 1));
    return tile.shape().rows == blocking_.tile.rows ? usual : 1;
  }

  KernelBuilder& b_;
  const Product& p_;
  const Blocking& blocking_;
  const RightSources& rights_;
  LeftSource left_;
};

}  // namespace

std::unique_ptr<MicroKernel> plain_kernel(Step& step, const Product& product,
                                          const Blocking& blocking, const RightSources& rights) {
  return std::make_unique<PlainKernel>(step, product, blocking, rights);
}

}  // namespace tenon
