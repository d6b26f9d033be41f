// Winograd convolution, with both transforms fused. For a block of patches and one panel of
// filters:
//
//   transform the patches into scratch, unless the last panel has left them there
//   for each point, multiply [patches x channels] by [channels x filters] with the register tile
//   transform the products back, and run the epilogue on the pixels that lie inside the image
//
// A block is small enough for all of that to stay in L2.
//
// The transforms mix all the inputs of a patch, so the error of each output follows the largest of
// them, also one that lies outside its window. A patch is therefore computed again, directly, if
// some window of it is far smaller than the rest, or if any of its outputs is not finite.
#include <numeric>

#include "backends/cpu/kernels/epilogue.h"
#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/long_sum.h"
#include "backends/cpu/kernels/winograd/magnitudes.h"
#include "backends/cpu/kernels/winograd/transforms.h"
#include "codegen/axes.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

using Vals = std::vector<Val>;

/// Where a patch lies: its image, and its first output pixel.
struct Position {
  Val image;
  std::array<Val, 2> pixel;
};

class WinogradKernel {
 public:
  WinogradKernel(Step& step, const CpuTarget& cpu)
      : step_(step),
        b_(step.builder),
        node_(*step.anchor()),
        patch_(Patch::of(Window::of(node_), node_.attributes.integer("tile")).value()),
        transformed_(node_.input(1)->dtype()),
        instruction_(transformed_ == DType::F32 ? MatrixInstruction::multiply_add(DType::F32)
                                                : cpu.dot_product(transformed_, transformed_)),
        tile_(cpu.tile(DType::F32, node_.input(1)->shape().back().constant() / instruction_.depth)),
        channels_(node_.input()->shape().back().constant()),
        panels_(node_.input(1)->shape()[0].constant()),
        grid_{node_.output()->shape()[0], patch_.axes[0].patches(), patch_.axes[1].patches()},
        pixel_(step.new_axes(node_.output()->shape())),
        epilogue_(step, pixel_),
        point_sum_(DType::F32, steps(), tile_.rows * tile_.width()),
        direct_sum_(DType::F32, patch_.taps() * channels_, direct_pixels * tile_.width()) {
    // Weights that stay in L2 need no long blocks. Those that stream need three tiles to hide
    // behind.
    const int64_t l2 = cpu.l2_bytes;
    const int64_t tile_bytes = points() * tile_.rows * (steps() + tile_.width()) * element_bytes;
    is_cached_ = node_.input(1)->type.bytes().constant() <= l2 * 2 / 3;
    block_tiles_ = is_cached_ ? 2 : std::clamp<int64_t>(l2 / 2 / tile_bytes, 3, 8);

    inputs_ = step.scratch(DType::F32, points() * point_stride(patch_stride()));
    products_ = step.scratch(DType::F32, points() * point_stride(tile_.width()));
    pixels_ = step.scratch(DType::F32, tile_.width() * patch_.outputs());
    totals_ =
        step.scratch(DType::U8, std::max(point_sum_.scratch_bytes(), direct_sum_.scratch_bytes()));
    zeros_ = step.scratch(DType::F32, round_up(channels_, tile_.lanes));
    are_even_ = step.scratch(DType::Bool, block_tiles_ * tile_.rows);
  }

  void emit() {
    const Size row_tiles = ceil_div(product(grid_), tile_.rows);
    const Size blocks = ceil_div(row_tiles, block_tiles_);
    step_.call.kind = "conv";
    step_.call.tiles = blocks * panels_;
    if (step_.call.tiles == 0) return;

    b_.for_range(b_.integer(0), b_.integer(channels_), tile_.lanes, [&](const Val& c) {
      store(zeros_ + c, splat(b_.number(0, DType::F32), tile_.lanes));
    });
    b_.for_range(b_.begin(), b_.end(), 1, [&](const Val& number) {
      const Val block = quotient(number, b_.integer(panels_));
      const Val panel = number - block * panels_;
      const auto start_of = [&](const Val& i) {
        return quotient(i * b_.size(row_tiles), b_.size(blocks)) * tile_.rows;
      };
      const Val first = start_of(block);
      const Val count = min(start_of(block + 1), b_.size(product(grid_))) - first;
      b_.if_else(equal(panel, 0) | equal(number, b_.begin()), [&] {
        b_.for_range(count, [&](const Val& row) { transform_patch(first + row, row); });
      });
      multiply(panel, count);
      b_.for_range(count, [&](const Val& row) { finish_patch(first + row, row, panel); });
    });
  }

 private:
  static constexpr int64_t element_bytes = sizeof(float);
  static constexpr int direct_pixels = 4;  // in one register tile

  int64_t points() const { return patch_.points(); }
  int64_t steps() const { return patch_.groups() * channels_ / instruction_.depth; }
  /// The last group's channels are stored in whole vectors.
  int64_t patch_stride() const {
    const int64_t filler = round_up(channels_, tile_.lanes) - channels_;
    return round_up(steps() + filler / instruction_.depth, tile_.lanes);
  }
  /// A line between the points keeps them from sharing cache sets.
  int64_t point_stride(int64_t row) const {
    return block_tiles_ * tile_.rows * row + buffer_alignment / element_bytes;
  }

  bool is_signal() const { return node_.input()->rank() == 3; }

  Position position_of(const Val& patch) const {
    const Val line = quotient(patch, b_.size(grid_[2]));
    const Val image = quotient(line, b_.size(grid_[1]));
    const auto first_output = [&](const PatchAxis& axis, const Val& number) {
      const Val skipped = quotient(number, b_.integer(axis.dilation)) * axis.dilation;
      return number + skipped * (axis.outputs - 1);
    };
    return {image,
            {first_output(patch_.axes[0], line - image * b_.size(grid_[1])),
             first_output(patch_.axes[1], patch - line * b_.size(grid_[2]))}};
  }

  /// How many rows (0) or columns (1) of the patch lie inside the result.
  Val outputs_inside(const Position& position, int which) const {
    const PatchAxis& axis = patch_.axes.at(which);
    if (axis.outputs == 1) return b_.integer(1);
    const Val left = b_.size(axis.length + axis.dilation - 1) - position.pixel.at(which);
    return min(quotient(left, b_.integer(axis.dilation)), axis.outputs);
  }

  /// The input pixel that lies so many taps from the patch's first. One in the padding is a run of
  /// zeros.
  Ptr input_at(const Position& position, const std::array<Val, 2>& taps) const {
    const Value* input = node_.input();
    Ptr pixel = step_.pointer(input) + position.image * b_.size(step_.layout(input).strides[0]);
    Val is_inside = b_.integer(1, DType::Bool);
    for (int which = is_signal() ? 1 : 0; which < 2; ++which) {
      const PatchAxis& axis = patch_.axes.at(which);
      const Val first = position.pixel.at(which) - b_.size(axis.padding);
      const Val distance = taps.at(which) * axis.dilation;
      const Val stride = b_.size(step_.layout(input).strides.end()[which - 3]);
      is_inside = is_inside & (0 <= first + distance) &
                  (first + distance < b_.size(input->shape().end()[which - 3]));
      pixel = pixel + first * stride + distance * stride;
    }
    return select(is_inside, pixel, zeros_.as(pixel.dtype));
  }

  void transform_patch(const Val& patch, const Val& row) const {
    const Position position = position_of(patch);
    const Magnitudes magnitudes(b_, patch_, tile_.lanes);
    const auto transform_one = [&](const Vals& group) {
      const Val number = group[0] * patch_.axes[1].groups() + group[1];
      const Ptr target = (inputs_ + row * patch_stride()).as(transformed_) + number * channels_;
      transform_group(position, group, target, magnitudes);
      magnitudes.end_group((group[0] < patch_.axes[0].whole_groups()) &
                           (group[1] < patch_.axes[1].whole_groups()));
    };
    for_each_position({patch_.axes[0].groups(), patch_.axes[1].groups()}, b_.integer(0),
                      b_.integer(patch_.groups()), transform_one);
    store(are_even_ + row,
          magnitudes.are_even(outputs_inside(position, 0), outputs_inside(position, 1)));
  }

  void transform_group(const Position& position, const Vals& group, const Ptr& target,
                       const Magnitudes& magnitudes) const {
    const int side = patch_.axes[1].points();
    std::vector<Ptr> pixels;
    for (int point = 0; point < points(); ++point) {
      pixels.push_back(input_at(position, {group[0] * PatchAxis::taps_in_a_group + point / side,
                                           group[1] * PatchAxis::taps_in_a_group + point % side}));
    }
    const Size channel = Size::axis(0, channels_);
    const int64_t stride = point_stride(patch_stride()) * instruction_.depth;
    const auto transform = [&](Scope& lanes) {
      const Val c = lanes.scalar(channel);
      const Val importance = load(step_.pointer(node_.input(3)) + c, tile_.lanes, lanes.mask());
      const auto read = [&](int i, int j) {
        const Val x = load(pixels[i * side + j] + c, tile_.lanes, lanes.mask());
        magnitudes.add(i, j, x, importance);
        return x;
      };
      evaluate_patch(patch_, read, [&](int i, Vals line) {
        if (transformed_ == DType::BF16) line = round_to_bf16(line);
        for (int j = 0; j < side; ++j) store(target + c + (i * side + j) * stride, line[j]);
      });
    };
    Scope(b_).for_lanes(channel, b_.integer(0), b_.integer(channels_), tile_.lanes, transform);
  }

  void multiply(const Val& panel, const Val& patches) const {
    const int64_t slab = steps() * tile_.width();
    const DType operands = instruction_.lane_type(transformed_);
    const Val tiles = quotient(patches + (tile_.rows - 1), b_.integer(tile_.rows));
    const auto all_tiles = static_cast<int64_t>(ceil_div(product(grid_), tile_.rows).typical());
    const SlabPrefetch prefetch(tile_.width() * element_bytes, tiles,
                                std::min(block_tiles_, all_tiles));
    b_.for_range(b_.integer(points()), [&](const Val& point) {
      const Ptr right =
          step_.pointer(node_.input(1)).as(operands) + (panel * points() + point) * slab;
      b_.for_range(tiles, [&](const Val& i) {
        const Val first = i * tile_.rows;
        const Ptr left =
            inputs_.as(operands) + (point * point_stride(patch_stride()) + first * patch_stride());
        const Ptr ahead = prefetch.share(right + slab, i, b_.integer(steps()));
        dispatch_count(
            min(patches - first, tile_.rows), product(grid_), tile_.rows, [&](int height) {
              const RegisterTile tile(b_, {height, tile_.vectors, tile_.lanes}, instruction_);
              point_sum_.add_all(tile, totals_, b_.integer(steps()), 4, [&](const Val& k) {
                if (!is_cached_) prefetch.step(ahead, k);
                tile.accumulate([&](int row) { return load(left + row * patch_stride() + k); },
                                right + k * tile_.width());
              });
              tile.store_to(
                  products_ + (point * point_stride(tile_.width()) + first * tile_.width()),
                  b_.integer(tile_.width()));
            });
      });
    });
  }

  /// Leaves the patch's outputs among the pixels, and tells whether they are all finite.
  Val transform_back(const Val& row) const {
    const Var total(splat(b_.number(0, DType::F32), tile_.lanes));
    b_.for_range(b_.integer(0), b_.integer(tile_.width()), tile_.lanes, [&](const Val& column) {
      const Ptr products = products_ + (row * tile_.width() + column);
      const PatchAxis& x = patch_.axes[1];
      interpolate_patch(
          patch_,
          [&](int i, int j) {
            return load(products + (i * x.points() + j) * point_stride(tile_.width()), tile_.lanes);
          },
          [&](int i, const Vals& line) {
            for (int j = 0; j < x.outputs; ++j)
              store(pixels_ + column + (i * x.outputs + j) * tile_.width(), line[j]);
            total.set(total + std::accumulate(line.begin() + 1, line.end(), line[0]));
          });
    });
    return !any_lane(is_nan(total * 0));
  }

  /// Leaves the same outputs there as a convolution without this method has.
  void compute_directly(const Position& position, const Val& panel) const {
    const PatchAxis& x = patch_.axes[1];
    const Val width = b_.integer(tile_.width());
    const Val end = outputs_inside(position, 0) * x.outputs;
    b_.for_range(b_.integer(0), end, direct_pixels, [&](const Val& first_pixel) {
      const RegisterTile tile(b_, {direct_pixels, tile_.vectors, tile_.lanes}, DType::F32);
      b_.for_range(b_.integer(patch_.taps()), [&](const Val& tap) {
        const Val tap_row = quotient(tap, b_.integer(x.taps));
        std::vector<Ptr> inputs;
        for (int pixel = 0; pixel < direct_pixels; ++pixel) {
          const Val i = quotient(first_pixel, b_.integer(x.outputs)) + tap_row + pixel / x.outputs;
          inputs.push_back(input_at(position, {i, tap - tap_row * x.taps + pixel % x.outputs}));
        }
        const Ptr weights =
            step_.pointer(node_.input(2)) + (panel * patch_.taps() + tap) * channels_ * width;
        const auto add_channels = [&](const Val& first, const Val& count) {
          b_.for_range(first, first + count, 1, [&](const Val& c) {
            tile.accumulate([&](int pixel) { return load(inputs[pixel] + c); },
                            weights + c * width);
          });
        };
        direct_sum_.add(tile, totals_, tap * channels_, b_.integer(channels_), add_channels);
      });
      tile.store_to(pixels_ + first_pixel * width, width);
    });
  }

  void finish_patch(const Val& patch, const Val& row, const Val& panel) const {
    const Position position = position_of(patch);
    const Val is_finite = transform_back(row);
    b_.if_rarely(!(is_finite & load(are_even_ + row)), [&] { compute_directly(position, panel); });
    epilogue_.finish_panel(Loop(pixel_.back()), tile_, panel, [&](const Epilogue::Row& finish) {
      b_.for_range(outputs_inside(position, 0), [&](const Val& i) {
        b_.for_range(outputs_inside(position, 1), [&](const Val& j) {
          Scope pixel(b_);
          pixel.bind(pixel_[0], position.image);
          if (!is_signal()) pixel.bind(pixel_[1], position.pixel[0] + i * patch_.axes[0].dilation);
          pixel.bind(pixel_.end()[-2], position.pixel[1] + j * patch_.axes[1].dilation);
          finish(pixel, {pixels_ + (i * patch_.axes[1].outputs + j) * tile_.width()});
        });
      });
    });
  }

  Step& step_;
  KernelBuilder& b_;
  const Node& node_;
  Patch patch_;
  DType transformed_;
  MatrixInstruction instruction_;
  TileShape tile_;
  int64_t channels_;
  int64_t panels_;
  Shape grid_;  // of patches: images, rows, columns
  Index pixel_;
  Epilogue epilogue_;
  LongSum point_sum_;
  LongSum direct_sum_;
  bool is_cached_ = false;
  int64_t block_tiles_ = 0;
  // In scratch.
  Ptr inputs_;    // [point][patch][group][channel]
  Ptr products_;  // [point][patch][filter]
  Ptr pixels_;    // of one patch
  Ptr totals_;    // of a long sum
  Ptr zeros_;     // a pixel of the padding
  Ptr are_even_;  // by patch
};

}  // namespace

void emit_winograd(Step& step, const CpuTarget& cpu) { WinogradKernel(step, cpu).emit(); }

}  // namespace tenon
