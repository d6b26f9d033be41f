// The registers hold the integer sums of one block, and the totals in f32 that those are scaled
// into. The weights are unpacked in registers too, so that memory holds and moves only their own
// bits. Every row takes the same steps, whatever the height of its tile.
#include <bit>

#include "backends/cpu/kernels/cpu_builder.h"
#include "backends/cpu/kernels/product/block_prefetch.h"
#include "backends/cpu/ops/block_products.h"
#include "ops/codes.h"

namespace tenon {
namespace {

using enum DType;
using enum BlockOperand::Number;

/// How many steps the 16-bit parts of a sum can take. Each adds two products to a part.
int64_t steps_that_fit_parts(int64_t bits) {
  const int64_t largest_weight = bits == 8 ? 128 : (1 << bits) - 1;
  return static_cast<int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(INT16_MAX / (largest_weight * largest_code * 2))));
}

class BlockKernel final : public MicroKernel {
 public:
  BlockKernel(Step& step, const Product& product, const Blocking& blocking)
      : step_(step),
        b_(step.builder),
        blocking_(blocking),
        shape_(blocking.tile),
        bits_(step.anchor()->attributes.integer("bits")),
        levels_(step.anchor()->attributes.integers("levels")),
        block_(step.anchor()->attributes.integer("block")),
        units_(slice_length(block_) / codes_in_a_unit),
        blocks_(product.slices().constant() * slice_length(block_) / block_) {}

  void add_slab(const Scope& /*matrix*/, const Val& first_row, int height, const Slab& slab,
                const Ptr& /*ahead*/, const ParkedSums& parked) const override {
    const RegisterTile totals(b_, {height, shape_.vectors, shape_.lanes}, F32);
    const Val width = b_.integer(shape_.width());
    if (blocking_.slabs != 1)
      b_.if_else(0 < slab.begin, [&] { totals.load_from(parked.sums, width); });
    const BlockPrefetch prefetch(blocking_, slab, slab.length * units_,
                                 bits_ * shape_.width() * bytes_of(U32), first_row, height);
    const Tile tile{*step_.anchors()[slab.anchor], first_row, slab, prefetch, totals};
    b_.for_range(slab.length, [&](const Val& i) { add_slice(tile, i); });
    totals.store_to(parked.sums, width);
  }

 private:
  struct Tile {
    const Node& anchor;
    Val first_row;
    const Slab& slab;
    const BlockPrefetch& prefetch;
    const RegisterTile& totals;
  };
  /// Some steps of one unit, which is numbered in its slab.
  struct Steps {
    Val unit;
    int64_t first;
    int64_t count;
  };

  /// A slice is one block of whole units, or one unit of two blocks.
  void add_slice(const Tile& tile, const Val& number) const {
    const int64_t blocks = slice_length(block_) / block_;
    const int64_t steps = steps_in_a_unit / blocks;
    if (units_ == 1) tile.prefetch.before_unit(number);
    for (int64_t i = 0; i < blocks; ++i) {
      const Val block = (tile.slab.begin + number) * blocks + i;
      const RegisterTile sums(b_, tile.totals.shape(), blocking_.instruction);
      for_each_sum(sums, [&](int row, int vector) {
        sums.at(row, vector).set(splat(of_left(tile, Starts, row, block), shape_.lanes));
      });
      const auto add_unit = [&](const Val& own) {
        const Val unit = number * units_ + own;
        if (units_ > 1) tile.prefetch.before_unit(unit);
        add_steps(tile, sums, {unit, i * steps, steps});
      };
      units_ == 1 ? add_unit(b_.integer(0)) : b_.for_range(b_.integer(units_), add_unit);
      add_to_totals(tile, sums, block);
    }
  }

  static void for_each_sum(const RegisterTile& sums, const std::function<void(int, int)>& visit) {
    for (int row = 0; row < sums.shape().rows; ++row) {
      for (int vector = 0; vector < sums.shape().vectors; ++vector) visit(row, vector);
    }
  }

  void add_steps(const Tile& tile, const RegisterTile& sums, const Steps& steps) const {
    const MatrixInstruction& instruction = blocking_.instruction;
    if (instruction.join_parts == nullptr) return multiply(tile, sums, steps);
    const int64_t count = std::min(steps.count, steps_that_fit_parts(unpacked_bits(tile.anchor)));
    for (int64_t done = 0; done < steps.count; done += count) {
      const RegisterTile parts(b_, sums.shape(), instruction);
      multiply(tile, parts, {steps.unit, steps.first + done, count});
      for_each_sum(sums, [&](int row, int vector) {
        const Var& sum = sums.at(row, vector);
        sum.set(sum + instruction.join_parts(parts.at(row, vector)));
      });
    }
  }

  void multiply(const Tile& tile, const RegisterTile& sums, const Steps& steps) const {
    const int64_t row_length = blocks_ * block_;
    const Ptr codes = step_.pointer(tile.anchor.input(Codes)) +
                      (tile.first_row * row_length + tile.slab.begin * slice_length(block_) +
                       steps.unit * codes_in_a_unit);
    Ptr unit = tile.slab.right + steps.unit * (bits_ * shape_.width());
    for (int64_t k = steps.first; k < steps.first + steps.count; ++k) {
      // Otherwise LLVM would keep a lane that several steps share in a register, and spill sums.
      unit = opaque(unit);
      tile.prefetch.in_step(steps.unit, k);
      sums.accumulate(
          [&](int row) { return load((codes + (row * row_length + k * codes_in_a_step)).as(U32)); },
          [&](int vector) { return unpacked(unit + int64_t{vector} * shape_.lanes, k); });
      // Nor may it load for later steps before this one is done.
      for_each_sum(sums, [&](int row, int vector) {
        sums.at(row, vector).set(opaque(sums.at(row, vector)));
      });
    }
  }

  /// One vector of the codes of a step, a byte each.
  Val unpacked(const Ptr& unit, int64_t step) const {
    constexpr int64_t in_each_byte = 0x01010101;
    std::optional<Val> codes;
    int64_t below = 0;
    for (const BitPlane& plane : planes_of_a_unit(bits_)) {
      const int64_t first = step * codes_in_a_step;
      const int64_t lane = (plane.start + first % plane.run) / codes_in_a_step;
      const int64_t shift = first / plane.run * plane.bits - below;
      const Val bytes = load(unit + lane * shape_.width(), shape_.lanes);
      const Val own = (shift < 0 ? bytes << -shift : bytes >> shift) &
                      (((1 << plane.bits) - 1) * in_each_byte << below);
      codes = codes ? *codes | own : own;
      below += plane.bits;
    }
    return levels_.empty() ? codes.value() : look_up_bytes(levels_, codes.value());
  }

  Val of_left(const Tile& tile, BlockOperand::Number operand, int row, const Val& block) const {
    return load(step_.pointer(tile.anchor.input(operand)) + (tile.first_row * blocks_ + block) +
                row * blocks_);
  }

  /// One vector of a factor of the weights, in f32.
  Val factor(const Tile& tile, std::size_t number, const Val& block, int vector) const {
    const Value& packed = *tile.anchor.input(Factors + number);
    const Attributes& attributes = tile.anchor.attributes;
    const int64_t rows = packed.shape()[1].constant();
    const auto of_row = [&](const Val& row) {
      const Ptr start = step_.pointer(&packed) + (tile.slab.panel * rows + row) * shape_.width();
      if (vector == 0) tile.prefetch.touch(start + rows * shape_.width());  // of the next panel
      return load(start + int64_t{vector} * shape_.lanes, shape_.lanes);
    };
    const Val row = quotient(block, b_.integer(attributes.integers("blocks_in_a_row")[number]));
    if (attributes.integers("has_nibbles")[number] == 0) {
      const Val values = of_row(row);
      return is_float(values.dtype) ? values : convert(convert(values, I32), F32);
    }
    const Val is_upper = rows <= row;
    const Val both = convert(of_row(select(is_upper, row - rows, row)), I32);
    return convert((both >> (convert(is_upper, I32) * nibble_bits)) & largest_nibble, F32);
  }

  /// For each vector, the product of the factors from `first` to below `end`.
  std::vector<Val> parameter(const Tile& tile, std::size_t first, std::size_t end,
                             const Val& block) const {
    std::vector<Val> vectors;
    for (int vector = 0; vector < shape_.vectors; ++vector) {
      Val& value = vectors.emplace_back(factor(tile, first, block, vector));
      for (std::size_t i = first + 1; i < end; ++i) value = value * factor(tile, i, block, vector);
    }
    return vectors;
  }

  void add_to_totals(const Tile& tile, const RegisterTile& sums, const Val& block) const {
    const Attributes& attributes = tile.anchor.attributes;
    const auto scale_factors = static_cast<std::size_t>(attributes.integer("scale_factors"));
    const std::vector<Val> scales = parameter(tile, 0, scale_factors, block);
    for_each_sum(sums, [&](int row, int vector) {
      const Var& total = tile.totals.at(row, vector);
      const Val sum = convert(sums.at(row, vector), F32) * of_left(tile, Scales, row, block);
      total.set(fma(sum, scales[vector], total));
    });
    const std::size_t all_factors = tile.anchor.inputs().size() - Factors;
    if (all_factors == scale_factors) return;
    const std::vector<Val> offsets = parameter(tile, scale_factors, all_factors, block);
    const bool subtracts = attributes.integer("subtracts_offset") != 0;
    for_each_sum(sums, [&](int row, int vector) {
      const Var& total = tile.totals.at(row, vector);
      const Val sum = splat(of_left(tile, Sums, row, block), shape_.lanes);
      total.set(fma(subtracts ? -offsets[vector] : offsets[vector], sum, total));
    });
  }

  Step& step_;
  KernelBuilder& b_;
  const Blocking& blocking_;
  TileShape shape_;
  int64_t bits_;
  Ints levels_;
  int64_t block_;
  int64_t units_;   // in a slice
  int64_t blocks_;  // in a row
};

}  // namespace

std::unique_ptr<MicroKernel> block_kernel(Step& step, const Product& product,
                                          const Blocking& blocking) {
  return std::make_unique<BlockKernel>(step, product, blocking);
}

}  // namespace tenon
