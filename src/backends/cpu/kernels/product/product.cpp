// The driver: it numbers the tiles, owns the scratch, and runs the loops that `Blocking` has
// planned around the microkernel.
#include "backends/cpu/kernels/product/product.h"

#include <algorithm>

#include "backends/cpu/kernels/epilogue.h"
#include "backends/cpu/kernels/product/micro_kernel.h"
#include "backends/cpu/ops/block_products.h"

namespace tenon {
namespace {

bool has_blocks(const Node& anchor) { return anchor.is("BlockMatMul"); }

MatrixInstruction instruction_of(const Node& anchor, const CpuTarget& cpu) {
  if (has_blocks(anchor)) return cpu.block_product(unpacked_bits(anchor));
  const DType sums = arithmetic_type(anchor.output()->dtype());
  return anchor.attributes.size("group") == 1
             ? MatrixInstruction::multiply_add(sums)
             : cpu.dot_product(anchor.input(0)->dtype(), anchor.input(1)->dtype());
}

class Driver {
 public:
  Driver(Step& step, const Product& product, const Blocking& blocking, const RightSources& rights)
      : step_(step),
        b_(step.builder),
        p_(product),
        plan_(blocking),
        tile_(blocking.tile),
        rights_(rights),
        epilogue_(step, product.result),
        totals_(step.scratch(DType::U8, plan_.open_tiles * plan_.long_sum.scratch_bytes())),
        sums_(step.scratch(arithmetic_type(step.anchor()->output()->dtype()),
                           std::ssize(rights) * plan_.open_tiles * plan_.tile_elements())),
        micro_kernel_(has_blocks(*step.anchor()) ? block_kernel(step, product, blocking)
                                                 : plain_kernel(step, product, blocking, rights)) {
    const Size slab_rows = plan_.slab * p_.steps_per_slice() + tile_.lanes;
    for (const auto& right : rights) {
      slabs_.push_back(
          step.scratch(right->lane_type(), right->is_stored() ? 0 : slab_rows * tile_.width()));
    }
  }

  void emit() {
    step_.call.tiles = p_.matrix.count() * plan_.row_tiles * plan_.panels;
    if (step_.call.tiles == 0) return;
    micro_kernel_->prepare();
    const Var next(b_.begin());
    b_.while_loop([&] { return next < b_.end(); }, [&] { next.set(next + emit_from(next)); });
  }

 private:
  /// Does the run of tiles that starts with this one, and returns its length.
  Val emit_from(const Val& number) const {
    const Val panels = b_.size(plan_.panels);
    const Val block_tiles = b_.size(plan_.block_tiles);
    const Val matrix_tiles = b_.size(plan_.row_tiles * plan_.panels);
    const Val matrix = p_.matrix.is_single() ? b_.integer(0) : quotient(number, matrix_tiles);
    const Val in_matrix = number - matrix * matrix_tiles;
    const Val block_start = quotient(in_matrix, block_tiles * panels) * block_tiles;
    const Val in_block = in_matrix - block_start * panels;
    const Val height = min(block_tiles, b_.size(plan_.row_tiles) - block_start);
    const Val panel = quotient(in_block, height);
    const Val first = in_block - panel * height;

    const Scope top(b_);
    const Scope scope = top.with(p_.matrix.index(), matrix);
    if (p_.left.compute_block) {
      b_.if_else(equal(in_matrix, 0) | equal(number, b_.begin()),
                 [&] { p_.left.compute_block(scope); });
    }
    const Var count(b_.end() - number);
    b_.if_else(
        streams() > 0 ? equal(b_.size(p_.row.count()), 1) : b_.integer(0, DType::Bool),
        [&] {
          count.set(min(count, min(panels - panel, streams())));
          emit_one_row(scope, panel, count);
        },
        [&] {
          count.set(min(count, height - first));
          emit_tiles(scope, panel, block_start + first, count);
        });
    return count;
  }

  /// How many panels a lone row takes at once, or 0 if it goes the way of all others.
  int streams() const {
    if (!p_.row.count().range().contains(1) || !micro_kernel_->takes_lone_rows()) return 0;
    int least = INT32_MAX;
    for (const auto& right : rights_) least = std::min(least, right->streams());
    return least;
  }

  ParkedSums parked(std::size_t right, const Val& tile) const {
    const Val own = plan_.open_tiles > 1 ? tile : b_.integer(0);
    const int64_t earlier = static_cast<int64_t>(right) * plan_.open_tiles;
    return {sums_ + (own + earlier) * plan_.tile_elements(),
            totals_ + own * plan_.long_sum.scratch_bytes()};
  }

  void emit_one_row(const Scope& matrix, const Val& panel, const Val& count) const {
    const Val zero = b_.integer(0);
    for (std::size_t right = 0; right < rights_.size(); ++right)
      micro_kernel_->multiply_one_row(matrix, right, panel, count, parked(right, zero));
    b_.for_range(count, [&](const Val& i) {
      finish(matrix, zero, b_.integer(1), panel + i, zero, i * tile_.width());
    });
  }

  void emit_tiles(const Scope& matrix, const Val& panel, const Val& first, const Val& count) const {
    for (std::size_t right = 0; right < rights_.size(); ++right) {
      const SlabPrefetch prefetch(tile_.width() * rights_[right]->memory_per_step(), count,
                                  plan_.usual_tiles(), rights_[right]->row_distance());
      b_.for_range(b_.size(plan_.slabs), [&](const Val& slab) {
        emit_slab(matrix, right, panel, slab, prefetch, first, count);
      });
    }
  }

  void emit_slab(const Scope& matrix, std::size_t right, const Val& panel, const Val& number,
                 const SlabPrefetch& prefetch, const Val& first_tile, const Val& tiles) const {
    const Size slices = p_.slices();
    const Val begin = number * b_.size(plan_.slab);
    const bool is_even = slices.is_constant() && slices != 0 && floor_mod(slices, plan_.slab) == 0;
    const Val length =
        is_even ? b_.size(plan_.slab) : min(b_.size(plan_.slab), b_.size(slices) - begin);
    const Val steps = b_.size(p_.steps_per_slice());
    const PanelPart part{matrix, panel, begin * steps, length * steps};
    const Ptr weights = rights_[right]->slab(part, slabs_[right]);
    const Val is_last = equal(number + 1, b_.size(plan_.slabs));
    const Ptr next = after(part, right, weights, is_last);
    const Val run_start = first_tile * tile_.rows;
    const Val run_rows = min(b_.size(p_.row.count()) - run_start, tiles * tile_.rows);

    b_.for_range(tiles, [&](const Val& i) {
      const Val first_row = (first_tile + i) * tile_.rows;
      const Val rows = min(b_.size(p_.row.count()) - first_row, tile_.rows);
      const Ptr ahead = prefetch.share(next, i, part.steps);
      with_vectors_of(panel, [&](int vectors) {
        const Slab slab{right,   panel,    begin, length,    weights,
                        vectors, prefetch, next,  run_start, run_rows};
        dispatch_count(rows, p_.row.count(), tile_.rows, [&](int height) {
          micro_kernel_->add_slab(matrix, first_row, height, slab, ahead, parked(right, i));
        });
      });
      if (right + 1 < rights_.size()) return;
      b_.if_else(is_last, [&] { finish(matrix, first_row, rows, panel, i, b_.integer(0)); });
    });
  }

  /// A last panel that is partly empty gets code of its own, where that saves enough.
  void with_vectors_of(const Val& panel, const std::function<void(int)>& emit) const {
    const int last =
        has_blocks(*step_.anchor()) ? tile_.vectors : tile_.last_vectors(p_.column.count());
    if (last == tile_.vectors) return emit(last);
    b_.if_else(
        panel + 1 < b_.size(plan_.panels), [&] { emit(tile_.vectors); }, [&] { emit(last); });
  }

  /// The weights that are needed after this slab's. Several right operands take turns by panel.
  Ptr after(const PanelPart& part, std::size_t right, const Ptr& slab, const Val& is_last) const {
    const Ptr own = rights_[right]->ahead(part, slab);
    const std::size_t other = (right + 1) % rights_.size();
    if (other == right || !rights_[right]->is_stored() || !rights_[other]->is_stored()) return own;
    const PanelPart start{part.scope, part.panel + (other == 0 ? 1 : 0), b_.integer(0), part.steps};
    return select(is_last, rights_[other]->slab(start, slabs_[other]), own);
  }

  /// The sums lie `offset` into those of the run's `tile`.
  void finish(const Scope& matrix, const Val& first_row, const Val& rows, const Val& panel,
              const Val& tile, const Val& offset) const {
    epilogue_.finish_panel(p_.column, tile_, panel, [&](const Epilogue::Row& finish_row) {
      b_.for_range(rows, [&](const Val& row) {
        std::vector<Ptr> sums(rights_.size());
        for (std::size_t right = 0; right < sums.size(); ++right)
          sums[right] = parked(right, tile).sums + (offset + row * tile_.width());
        finish_row(matrix.with(p_.row.index(), first_row + row), sums);
      });
    });
  }

  Step& step_;
  KernelBuilder& b_;
  const Product& p_;
  const Blocking& plan_;
  TileShape tile_;
  const RightSources& rights_;
  Epilogue epilogue_;
  Ptr totals_;
  Ptr sums_;  // by right operand, and then by tile
  std::unique_ptr<MicroKernel> micro_kernel_;
  std::vector<Ptr> slabs_;  // by right operand
};

}  // namespace

void emit_product(Step& step, const CpuTarget& cpu, const Product& product) {
  const Node& anchor = *step.anchor();
  const MatrixInstruction instruction = instruction_of(anchor, cpu);
  const int64_t width = anchor.input(1)->shape().back().constant() / instruction.depth;
  const TileShape tile =
      has_blocks(anchor) ? cpu.block_tile(width) : cpu.tile(instruction.sums, width);
  const RightSources rights = right_sources(step, cpu, product, instruction, tile);
  const Blocking blocking(product, cpu, instruction, tile, rights);
  // A few rows wait for their weights, and a byte from memory takes about a unit of work.
  step.call.work = max(step.call.work, anchor.input(1)->type.bytes());
  Driver(step, product, blocking, rights).emit();
}

}  // namespace tenon
