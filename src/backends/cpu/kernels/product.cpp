// The loops, from the outside in:
//
//   group
//     block of rows      its part of the left operand stays in cache for all panels
//       panel            a tile's width of columns
//         slab of depth  this part of the panel stays in L2, while the next is prefetched
//           tile         sums in registers, parked in scratch between slabs, then the epilogue
//
// The kernel's tiles are numbered in that order, so a thread's range is a few long runs. Each sum
// takes its terms in one order, however the work is blocked or shared.
#include "backends/cpu/kernels/product.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/kernels/joined_groups.h"
#include "backends/cpu/kernels/long_sum.h"
#include "backends/cpu/kernels/panel_decoder.h"
#include "backends/cpu/kernels/panel_packer.h"
#include "codegen/reductions.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

/// With weights in cache, short blocks keep the left operand in L1 and the stores close together.
constexpr int64_t rows_for_cached_weights = 48;
/// Otherwise each block streams the weights again, which this many rows hide behind their
/// arithmetic.
constexpr int64_t rows_for_streamed_weights = 256;
/// With this many rows, waiting once for weights that then stay in cache costs less than
/// prefetching.
constexpr int64_t rows_to_forget_a_miss = 2048;
/// With a symbolic number of rows, prefetching is sized for this many tiles. More only repeat it.
constexpr int64_t few_tiles = 2;
/// Below this many steps for a tap, testing each tap against the padding costs as much as the sums.
constexpr int64_t short_depth = 16;
constexpr int depth_unrolling = 4;
/// A core reads memory fastest from a few places at once, which its own prefetcher then follows.
constexpr int64_t streams = 4;

/// The size of each of the fewest equal parts of at most `limit`.
Size even_part(const Size& total, const Size& limit) {
  return max(ceil_div(total, max(ceil_div(total, limit), 1)), 1);
}

/// A type as large as `count` neighbours.
DType type_of_group(DType element, int64_t count) {
  if (count == 1) return element;
  return count * bytes_of(element) == bytes_of(DType::U16) ? DType::U16 : DType::U32;
}

/// The 32 bits that a dot product takes, of which only the first `count` elements are read.
Val load_group(const Ptr& from, int64_t count) {
  const int64_t bytes = bytes_of(from.dtype);
  if (count * bytes == bytes_of(DType::U32)) return load(from.as(DType::U32));
  const Ptr bits = from.as(bytes == 1 ? DType::U8 : DType::U16);
  Val group = convert(load(bits), DType::U32);
  for (int64_t i = 1; i < count; ++i)
    group = group | (convert(load(bits + i), DType::U32) << (8 * bytes * i));
  return group;
}

Size steps_in(const Index& depth) {
  Size steps = 1;
  for (const Size& axis : depth) steps *= count_of(axis);
  return steps;
}

class ProductKernel {
 public:
  ProductKernel(Step& step, const CpuTarget& cpu, const Product& product)
      : step_(step),
        cpu_(cpu),
        b_(step.builder),
        p_(product),
        right_(*step.anchor()->input(1)),
        dtype_(arithmetic_type(step.anchor()->output()->dtype())),
        group_(step.anchor()->attributes.integer("group")),
        right_type_(type_of_group(right_.dtype(), group_)),
        tile_(cpu_.tile(dtype_, right_.shape().back().constant() / group_)),
        guard_(product.left->operands[1]),
        epilogue_(step.epilogue_at(product.result)),
        long_sum_(dtype_, steps_in(product.depth), tile_.rows * tile_.width()) {
    // Axes of one element are no loops, but the innermost is kept.
    std::copy_if(p_.depth.begin(), p_.depth.end() - 1, std::back_inserter(depth_),
                 [](const Size& axis) { return axis != 0; });
    depth_.push_back(p_.depth.back());
    for (std::size_t i = 1; i < depth_.size(); ++i) steps_per_slice_ *= count_of(depth_[i]);

    if (!is_packed()) packer_ = PanelPacker::of(step, p_, *right_.producer()->input(), tile_);

    const int64_t l2 = cpu_.l2_bytes;
    const Size slice_bytes = steps_per_slice_ * tile_.width() * bytes_of(right_type_);
    const int64_t slab_bytes = is_decoded() ? cpu_.l1_bytes / 2 : l2 / 4;
    const Size bundles = max(floor_div(slab_bytes, slice_bytes * bundle()), 1);
    slab_ = bundle() * even_part(floor_div(count_of(depth_[0]), bundle()), bundles);
    if (long_sum_.has_parts() && depth_.size() == 1) {
      // Slabs end where parts do, so a row gives the same bits in a tile as alone.
      const auto most = static_cast<std::uint64_t>(bundle() * bundles.constant());
      slab_ = std::min(static_cast<int64_t>(std::bit_floor(most)), steps_in_a_part);
    }
    panels_ = ceil_div(count_of(p_.column), tile_.width());
    const double weight_bytes = (slice_bytes * count_of(depth_[0]) * panels_).typical();
    const bool is_cached = is_packed() && weight_bytes <= static_cast<double>(l2) / 2;
    most_tiles_ =
        ceil_div(is_cached ? rows_for_cached_weights : rows_for_streamed_weights, tile_.rows);
    row_tiles_ = ceil_div(count_of(p_.row), tile_.rows);
    const bool misses_little =
        count_of(p_.row).range().min >= rows_to_forget_a_miss ||
        (count_of(p_.group) == 1 && weight_bytes <= static_cast<double>(cpu_.l1_bytes));
    prefetches_ = !is_decoded() && !(is_cached && misses_little);

    // A left operand that is too large for L2 comes in a tile ahead, if that is one stretch.
    const Size row_length = count_of(depth_[0]) * group_;
    prefetches_left_ =
        depth_.size() == 1 && p_.row != 0 && stride_along(p_.left->size, p_.row) == row_length &&
        !known_at_most(count_of(p_.row) * row_length * bytes_of(p_.left.dtype()), l2 / 2);
  }

  void emit() {
    const Size group_tiles = row_tiles_ * panels_;
    step_.call.tiles = count_of(p_.group) * group_tiles;
    step_.call.scratch_bytes =
        totals_bytes() + (sums_elements() + zero_elements()) * bytes_of(dtype_) +
        (is_packed()
             ? 0
             : (slab_ * steps_per_slice_ + tile_.lanes) * tile_.width() * bytes_of(right_type_));
    if (step_.call.tiles == 0) return;
    clear_zeros();

    const Val block_tiles = b_.size(even_part(row_tiles_, most_tiles_));
    const Var next(b_.begin());
    b_.while_loop(
        [&] { return next < b_.end(); },
        [&] {
          const Val group =
              count_of(p_.group) == 1 ? b_.integer(0) : quotient(next, b_.size(group_tiles));
          const Val in_group = next - group * b_.size(group_tiles);
          const Val block_start = quotient(in_group, block_tiles * b_.size(panels_)) * block_tiles;
          const Val in_block = in_group - block_start * b_.size(panels_);
          const Val height = min(block_tiles, b_.size(row_tiles_) - block_start);
          const Val panel = quotient(in_block, height);
          const Val first = in_block - panel * height;
          Scope top(b_);
          Scope scope = top.with(p_.group, group);
          b_.if_else(
              has_own_kernel_for_one_row() ? equal(b_.size(count_of(p_.row)), 1)
                                           : b_.integer(0, DType::Bool),
              [&] {
                const Val most = min(b_.size(panels_) - panel, panels_for_one_row());
                const Val count = min(most, b_.end() - next);
                emit_single_row(scope, panel, count);
                next.set(next + count);
              },
              [&] {
                const Val count = min(height - first, b_.end() - next);
                emit_run(scope, panel, block_start + first, count);
                next.set(next + count);
              });
        });
  }

 private:
  /// The part of a panel that a run of tiles is working on.
  struct Slab {
    Val begin;  // along the outermost depth axis
    Val length;
    Ptr right;
    const SlabPrefetch& prefetch;
  };

  /// If not, each slab is made here, in scratch.
  bool is_packed() const { return step_.is_in_memory(&right_); }
  /// Whether the right operand is computed here, from smaller weights.
  bool is_decoded() const { return !is_packed() && !packer_; }
  /// How many slices are decoded together.
  int64_t bundle() const {
    return is_decoded() && depth_.size() == 1 &&
                   floor_mod(count_of(depth_[0]), PanelDecoder::usual_rows) == 0
               ? PanelDecoder::usual_rows
               : 1;
  }
  PanelDecoder decoder() const { return {step_, p_, *right_.producer()->input(), tile_, bundle()}; }
  std::optional<DType> grouped_type() const {
    return group_ == 1 ? std::nullopt : std::optional(p_.left.dtype());
  }
  bool has_slabs() const { return slab_ != count_of(depth_[0]); }
  bool is_guarded() const { return guard_.as_size() == nullptr || guard_->size != 1; }
  Size inner_stride() const {
    return depth_.back() == 0 ? 0 : stride_along(p_.left->size, depth_.back()).value();
  }
  bool is_short() const { return known_at_most(count_of(depth_.back()), short_depth - 1); }
  /// How many tiles are under way at once.
  int64_t open_tiles() const { return has_slabs() ? most_tiles_ : 1; }
  int64_t totals_bytes() const { return open_tiles() * long_sum_.scratch_bytes(); }
  int64_t sums_elements() const { return open_tiles() * tile_.rows * tile_.width(); }
  Ptr totals(const Val& tile) const {
    return b_.scratch(DType::U8) + tile * long_sum_.scratch_bytes();
  }
  Ptr sums() const { return (b_.scratch(DType::U8) + totals_bytes()).as(dtype_); }
  Ptr sums_of(const Val& tile) const { return sums() + tile * (tile_.rows * tile_.width()); }

  /// A tap in the padding reads its channels from a run of zeros in scratch.
  Size zero_elements() const {
    return is_guarded() && inner_stride() == group_
               ? ceil_div(count_of(depth_.back()) * p_.joined, tile_.lanes) * tile_.lanes
               : 0;
  }
  Ptr zeros() const { return (sums() + sums_elements()).as(p_.left.dtype()); }
  void clear_zeros() const {
    b_.for_range(b_.integer(0), b_.size(zero_elements()), tile_.lanes, [&](const Val& i) {
      store(zeros().as(dtype_) + i, splat(b_.number(0, dtype_), tile_.lanes));
    });
  }

  Ptr packed(const Scope& scope) const {
    const Size offset = step_.layout(&right_).address(concatenated(p_.right_batch, {0, 0, 0}));
    return (step_.pointer(&right_) + scope.scalar(offset)).as(right_type_);
  }

  Ptr make_slab(const Scope& scope, const Val& panel, const Val& begin, const Val& length) const {
    const Ptr slab = (sums() + b_.size(sums_elements() + zero_elements())).as(right_type_);
    const Val steps = b_.size(steps_per_slice_);
    if (packer_) {
      packer_->pack(scope, panel, begin * steps, length * steps, slab);
      return slab;
    }
    decoder().for_each_row(scope, panel, begin * steps, length * steps,
                           [&](const Val& k, const auto& row) {
                             for (int i = 0; i < tile_.vectors; ++i)
                               store(slab + (k * tile_.width() + int64_t{i} * tile_.lanes), row(i));
                           });
    return slab;
  }

  bool has_own_kernel_for_one_row() const {
    return depth_.size() == 1 && count_of(p_.row).range().contains(1) && p_.joined == 1 &&
           (is_decoded() || (is_packed() && !is_guarded() && p_.last_group == 0));
  }
  int panels_for_one_row() const {
    if (is_decoded()) return 1;
    return static_cast<int>(std::min<int64_t>({streams, tile_.rows, panels_.range().max}));
  }

  /// With one row, each weight is used once, so it needs no slab and no prefetching.
  void emit_single_row(const Scope& scope, const Val& panel, const Val& count) const {
    const RegisterTile tile(b_, {1, panels_for_one_row() * tile_.vectors, tile_.lanes}, dtype_,
                            grouped_type());
    const Scope only = scope.with(p_.row, b_.integer(0));
    const Val steps = b_.size(count_of(depth_[0]));
    const auto step = [&](const Val& k, const std::function<Val(int)>& right) {
      Scope at = only.with(depth_[0], k);
      const Ptr left = b_.operand(p_.left->slot, p_.left.dtype());
      tile.accumulate(
          [&](int) {
            return group_ == 1 ? at(p_.left) : load_group(left + at.scalar(p_.left->size), group_);
          },
          right);
    };
    if (is_decoded()) {
      long_sum_.add(tile, totals(b_.integer(0)), b_.integer(0), steps,
                    [&](const Val& first, const Val& length) {
                      decoder().for_each_row(
                          scope, panel, first, length,
                          [&](const Val& k, const auto& right) { step(first + k, right); });
                    });
    } else {
      std::vector<Ptr> panels;  // past `count`, the last repeats
      panels.reserve(streams);
      for (int i = 0; i < panels_for_one_row(); ++i)
        panels.push_back(packed(scope) + (panel + min(count - 1, i)) * steps * tile_.width());
      long_sum_.add_all(tile, totals(b_.integer(0)), steps, 1, [&](const Val& k) {
        step(k, [&](int i) {
          return load(
              panels[i / tile_.vectors] + (k * tile_.width() + i % tile_.vectors * tile_.lanes),
              tile_.lanes);
        });
      });
    }
    tile.store_to(sums(), b_.integer(0));
    b_.for_range(count, [&](const Val& i) {
      finish_tile(scope, b_.integer(0), b_.integer(1), panel + i, sums() + i * tile_.width());
    });
  }

  void emit_run(Scope& scope, const Val& panel, const Val& first_tile, const Val& count) const {
    const Val slices = b_.size(count_of(depth_[0]));
    const Val slice_elements = b_.size(steps_per_slice_ * tile_.width());

    const SlabPrefetch prefetch(
        tile_.width() * bytes_of(right_type_), count,
        row_tiles_.is_constant() ? std::min(most_tiles_, row_tiles_.constant()) : few_tiles,
        packer_ ? packer_->row_distance() : 0);

    const Size slabs = max(ceil_div(count_of(depth_[0]), slab_), 1);
    b_.for_range(b_.size(slabs), [&](const Val& number) {
      const Val begin = number * b_.size(slab_);
      const bool is_even = floor_mod(count_of(depth_[0]), slab_) == 0 &&
                           count_of(depth_[0]).is_constant() && count_of(depth_[0]) != 0;
      const Val length = is_even ? b_.size(slab_) : min(b_.size(slab_), slices - begin);
      const Slab slab{begin, length,
                      is_packed() ? packed(scope) + (panel * slices + begin) * slice_elements
                                  : make_slab(scope, panel, begin, length),
                      prefetch};
      const Val steps = b_.size(steps_per_slice_);
      const Ptr next = packer_ ? packer_->ahead(scope, panel, begin * steps, length * steps)
                               : slab.right + length * slice_elements;
      b_.for_range(count, [&](const Val& i) {
        const Val first_row = (first_tile + i) * tile_.rows;
        const Val rows = min(b_.size(count_of(p_.row)) - first_row, tile_.rows);
        const Val place = has_slabs() ? i : b_.integer(0);
        const Ptr ahead = prefetch.share(next, i, length * steps);
        dispatch_count(rows, count_of(p_.row), tile_.rows, [&](int height) {
          emit_tile(scope, slab, first_row, height, place, ahead);
        });
        b_.if_else(equal(number + 1, b_.size(slabs)),
                   [&] { finish_tile(scope, first_row, rows, panel, sums_of(place)); });
      });
    });
  }

  /// What the depth loops of one tile share.
  struct Sweep {
    const RegisterTile& tile;
    const Slab& slab;
    Ptr ahead;
    Ptr totals;
    std::vector<Ptr> rows;
    bool checks_padding;
  };

  void emit_tile(Scope& scope, const Slab& slab, const Val& first_row, int height, const Val& place,
                 const Ptr& ahead) const {
    const RegisterTile tile(b_, {height, tile_.vectors, tile_.lanes}, dtype_, grouped_type());
    const Ptr sums = sums_of(place);
    const Val width = b_.integer(tile_.width());
    b_.if_else(0 < slab.begin, [&] { tile.load_from(sums, width); });

    Size row_offset = p_.left->size;
    for (const Size& axis : depth_) row_offset = substitute_axis(row_offset, axis, 0);
    const std::optional<Size> row_stride = p_.row == 0 ? Size(0) : stride_along(row_offset, p_.row);
    std::vector<Scope> rows;
    rows.reserve(height);
    for (int row = 0; row < height; ++row) rows.push_back(scope.with(p_.row, first_row + row));
    const auto run = [&](const std::optional<Size>& stride, bool checks_padding) {
      Sweep sweep{tile, slab, ahead, totals(place), {}, checks_padding};
      const Ptr left = b_.operand(p_.left->slot, p_.left.dtype());
      for (int row = 0; row < height; ++row) {
        sweep.rows.push_back(row > 0 && stride ? sweep.rows[0] + b_.size(*stride * row)
                                               : left + rows[row].scalar(row_offset));
      }
      emit_depth(sweep, rows, 0, b_.integer(0), b_.integer(0));
    };
    if (!row_stride && is_short() && height == tile_.rows && p_.line_length.range().max >= height) {
      const Val length = b_.size(p_.line_length);
      const Val in_one_line =
          first_row - quotient(first_row, p_.line_length) * length + height <= length;
      b_.if_else(
          in_one_line & is_interior({rows.front(), rows.back()}),
          [&] { run(p_.line_stride, false); }, [&] { run(row_stride, is_guarded()); });
    } else {
      run(row_stride, is_guarded());
    }
    tile.store_to(sums, width);
  }

  Val is_interior(const std::vector<Scope>& rows) const {
    Val inside = b_.integer(1, DType::Bool);
    for (const Scope& row : rows) {
      for (const bool at_end : {false, true}) {
        Scope corner = row.inner();
        for (const Size& axis : depth_) corner.bind(axis, b_.size(at_end ? count_of(axis) - 1 : 0));
        inside = inside & corner(guard_);
      }
    }
    return inside;
  }

  /// `steps` counts along the slab, and `offset` along the left operand's rows.
  void emit_depth(const Sweep& sweep, const std::vector<Scope>& rows, std::size_t level,
                  const Val& steps, const Val& offset) const {
    const Size& axis = depth_[level];
    const Val count = level == 0 ? sweep.slab.length : b_.size(count_of(axis));
    const Val stride = b_.size(axis == 0 ? 0 : stride_along(p_.left->size, axis).value());
    const Val first = level == 0 ? sweep.slab.begin : b_.integer(0);
    if (level + 1 == depth_.size())
      return emit_innermost(sweep, rows, count, steps * count, offset + first * stride);
    b_.for_range(count, [&](const Val& i) {
      std::vector<Scope> inner;
      inner.reserve(rows.size());
      for (const Scope& row : rows) inner.push_back(row.with(axis, first + i));
      emit_depth(sweep, inner, level + 1, steps * count + i, offset + (first + i) * stride);
    });
  }

  void emit_innermost(const Sweep& sweep, const std::vector<Scope>& rows, const Val& count,
                      const Val& steps, const Val& offset) const {
    const bool swaps_pointers = sweep.checks_padding && inner_stride() == group_;
    std::vector<Val> inside;
    std::vector<Ptr> left;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      inside.push_back(sweep.checks_padding ? rows[row].inner()(guard_)
                                            : b_.integer(1, DType::Bool));
      left.push_back(swaps_pointers ? select(inside[row], sweep.rows[row] + offset, zeros())
                                    : sweep.rows[row] + offset);
    }
    const Ptr next_rows = sweep.rows[0] + b_.size(count_of(depth_[0]) * group_ * tile_.rows);
    const JoinedGroups joined{p_.joined, count_of(depth_.back()).constant(),
                              floor_div(count_of(p_.column), p_.joined).constant(), tile_.lanes};
    const auto step = [&](const Val& k, int64_t elements) {
      if (prefetches_) sweep.slab.prefetch.step(sweep.ahead, steps + k);
      if (prefetches_left_)
        prefetch(next_rows + (offset + k * group_) * tile_.rows, CacheLevel::L2);
      const auto element = [&](int row) {
        if (p_.joined > 1) return joined.channel(left[row], k);
        const Ptr address = left[row] + k * b_.size(inner_stride());
        const Ptr source = swaps_pointers || !sweep.checks_padding
                               ? address
                               : select(inside[row], address, b_.zeros(address.dtype));
        return group_ == 1 ? load(source) : load_group(source, elements);
      };
      sweep.tile.accumulate(element, sweep.slab.right + (steps + k) * tile_.width());
    };
    const Val done = sweep.slab.begin * b_.size(steps_per_slice_) + steps;
    long_sum_.add(sweep.tile, sweep.totals, done, count, [&](const Val& first, const Val& length) {
      Val has_rest = b_.integer(0, DType::Bool);
      if (p_.last_group != 0) {
        const Val start = depth_.size() == 1 ? sweep.slab.begin + first : first;
        has_rest = equal(start + length, b_.size(count_of(depth_.back())));
      }
      const Val whole = p_.last_group == 0 ? length : length - convert(has_rest, DType::I64);
      const bool is_tiny = whole.constant() && (*whole.constant() <= depth_unrolling ||
                                                (p_.joined > 1 && joined.is_shuffled()));
      const int unrolling =
          is_tiny ? static_cast<int>(std::max<int64_t>(whole.constant().value_or(1), 1))
                  : (sweep.tile.shape().rows == tile_.rows ? depth_unrolling : 1);
      for_range_unrolled(whole, unrolling, [&](const Val& k) { step(first + k, group_); });
      b_.if_else(has_rest, [&] { step(first + whole, p_.last_group); });
    });
  }

  void finish_tile(const Scope& scope, const Val& first_row, const Val& rows, const Val& panel,
                   const Ptr& sums) const {
    emit_epilogue(epilogue_, p_.column, tile_, panel, [&](const RowEpilogue& finish) {
      b_.for_range(rows, [&](const Val& row) {
        finish(scope.with(p_.row, first_row + row), sums + row * tile_.width());
      });
    });
  }

  Step& step_;
  const CpuTarget& cpu_;
  KernelBuilder& b_;
  const Product& p_;
  const Value& right_;
  DType dtype_;
  int64_t group_;     // elements of the depth that one step takes
  DType right_type_;  // of what one lane loads in a step
  TileShape tile_;
  Expr guard_;
  Step::Store epilogue_;
  LongSum long_sum_;
  std::optional<PanelPacker> packer_;
  Index depth_;
  Size steps_per_slice_ = 1;  // a slice is one position on the outermost depth axis
  Size slab_;                 // in slices
  Size panels_;
  Size row_tiles_;
  bool prefetches_ = true;
  bool prefetches_left_ = false;
  int64_t most_tiles_ = 0;  // in a block
};

}  // namespace

void emit_product(Step& step, const CpuTarget& cpu, const Product& product) {
  ProductKernel(step, cpu, product).emit();
}

}  // namespace tenon
