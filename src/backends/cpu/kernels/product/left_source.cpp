#include "backends/cpu/kernels/product/left_source.h"

namespace tenon {
namespace {

/// Below this many steps for a tap, testing each tap against the padding costs as much as the sums.
constexpr int64_t short_depth = 16;

}  // namespace

LeftSource::LeftSource(Step& step, const Product& product, const Blocking& blocking)
    : b_(step.builder),
      p_(product),
      instruction_(blocking.instruction),
      tile_(blocking.tile),
      element_(product.left.element),
      guard_(element_->operands[1]),
      inner_stride_(product.depth.back().stride_of(element_->size).value()),
      joined_{product.left.joined, product.depth.back().count().constant(),
              floor_div(product.column.count(), product.left.joined).constant(), tile_.lanes},
      zero_lanes_(pads_with_a_run()
                      ? ceil_div(p_.depth.back().count() * joined_.count, tile_.lanes) * tile_.lanes
                      : 0),
      zeros_(step.scratch(instruction_.sums, zero_lanes_)) {}

void LeftSource::prepare() const {
  b_.for_range(b_.integer(0), b_.size(zero_lanes_), tile_.lanes, [&](const Val& i) {
    store(zeros_ + i, splat(b_.number(0, zeros_.dtype), tile_.lanes));
  });
}

bool LeftSource::is_guarded() const { return guard_.as_size() == nullptr || guard_->size != 1; }

void LeftSource::for_rows(const Scope& matrix, const Val& first, int count,
                          const std::function<void(const Rows&)>& use) const {
  Size row_offset = element_->size;
  for (const Loop& axis : p_.depth) row_offset = axis.moved(row_offset, 0);
  std::vector<Scope> scopes;
  scopes.reserve(count);
  for (int row = 0; row < count; ++row) scopes.push_back(matrix.with(p_.row.index(), first + row));
  const auto use_with = [&](const std::optional<Size>& stride, bool checks_padding) {
    Rows rows{scopes, {}, b_.integer(0), checks_padding};
    for (int row = 0; row < count; ++row) {
      rows.starts.push_back(row > 0 && stride ? rows.starts[0] + b_.size(*stride * row)
                                              : base() + scopes[row].scalar(row_offset));
    }
    use(rows);
  };

  const std::optional<Size> row_stride = p_.row.stride_of(row_offset);
  const Size& line = p_.left.line_length;
  const bool gains_by_lines = !row_stride && count == tile_.rows && line.range().max >= count &&
                              known_at_most(p_.depth.back().count(), short_depth - 1);
  if (!gains_by_lines) return use_with(row_stride, is_guarded());
  const Val in_one_line = first - quotient(first, line) * b_.size(line) + count <= b_.size(line);
  b_.if_else(
      in_one_line & is_interior(scopes.front(), scopes.back()),
      [&] { use_with(p_.left.line_stride, false); }, [&] { use_with(row_stride, is_guarded()); });
}

Val LeftSource::is_interior(const Scope& first, const Scope& last) const {
  Val inside = b_.integer(1, DType::Bool);
  for (const Scope* row : {&first, &last}) {
    for (const bool at_end : {false, true}) {
      Scope corner = row->inner();
      for (const Loop& axis : p_.depth)
        corner.bind(axis.index(), b_.size(at_end ? axis.count() - 1 : 0));
      inside = inside & corner(guard_);
    }
  }
  return inside;
}

LeftSource::Rows LeftSource::at(const Rows& rows, const Loop& axis, const Val& position) const {
  const Val offset = rows.offset + position * b_.size(axis.stride_of(element_->size).value());
  Rows inner{{}, rows.starts, offset, rows.checks_padding};
  for (const Scope& row : rows.scopes) inner.scopes.push_back(row.with(axis.index(), position));
  return inner;
}

LeftSource::Run LeftSource::run_from(const Rows& rows, const Val& first_step) const {
  const Val offset = rows.offset + first_step * b_.size(inner_stride_);
  const Val tile_length = b_.size(p_.slices() * instruction_.depth * tile_.rows);
  const bool may_skip = rows.checks_padding && p_.left.skips_padding;
  Run run{.has_terms = b_.integer(may_skip ? 0 : 1, DType::Bool),
          .next_tile = rows.starts[0] + tile_length + offset * tile_.rows};
  for (std::size_t row = 0; row < rows.starts.size(); ++row) {
    Ptr& start = run.starts.emplace_back(rows.starts[row] + offset);
    if (!rows.checks_padding) continue;
    const Val is_inside = rows.scopes[row].inner()(guard_);
    if (may_skip) run.has_terms = run.has_terms | is_inside;
    if (pads_with_a_run()) {
      start = select(is_inside, start, zeros_.as(start.dtype));
    } else {
      run.is_inside.push_back(is_inside);
    }
  }
  return run;
}

Val LeftSource::lane(const Run& run, int row, const Val& step, int64_t count) const {
  if (joined_.count > 1) return joined_.channel(run.starts[row], step);
  Ptr address = run.starts[row] + step * b_.size(inner_stride_);
  if (!run.is_inside.empty())
    address = select(run.is_inside[row], address, b_.zeros(address.dtype, instruction_.depth));
  return instruction_.load_left(address, count);
}

void LeftSource::prefetch(const Run& run, const Val& step) const {
  tenon::prefetch(run.next_tile + step * (instruction_.depth * tile_.rows), CacheLevel::L2);
}

bool LeftSource::is_plain() const {
  return p_.depth.size() == 1 && joined_.count == 1 && !is_guarded() && p_.last_step_depth == 0;
}

Val LeftSource::single_lane(const Scope& matrix, const Val& step) const {
  Scope at = matrix.with(p_.row.index(), b_.integer(0));
  at.bind(p_.depth[0].index(), step);
  return instruction_.load_left(base() + at.scalar(element_->size), instruction_.depth);
}

}  // namespace tenon
