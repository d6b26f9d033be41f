#include "frontends/onnx/packed_sequence.h"

#include <algorithm>

#include "frontends/onnx/terms.h"
#include "support/error.h"
#include "support/item_row.h"

namespace tenon::onnx {
namespace {

/// Marks one column of a table.
Term is_column(Call& node, int64_t column) {
  const Term columns = positions(node, ItemRow::columns);
  return equal(columns, columns.scalar(Size(column)));
}

/// Leaves out the parts that are known to be empty.
Term concat_rows(const Terms& parts) {
  Terms filled;
  std::ranges::copy_if(parts, std::back_inserter(filled),
                       [](const Term& rows) { return rows.size(0) != 0; });
  return filled.empty() ? parts.back() : concat(filled, 0);
}

/// From the row of an item that is padded to the rank `highest`, that of the item itself.
Term with_rank_in_row(const Term& row, int64_t highest, const Term& rank) {
  const Term axes = iota(row.builder(), ItemRow::max_rank);
  const Term columns = axes + axes.scalar(Size(ItemRow::first_size_column + highest)) - rank;
  const Term sizes = gather(row, min(columns, axes.scalar(Size(ItemRow::columns - 1))), 1);
  return concat({slice(row, 1, 0, 1), reshape(rank, {1, 1}), masked(less(axes, rank), sizes)}, 1);
}

}  // namespace

PackedSequence::PackedSequence(const Term& sequence)
    : PackedSequence(kind_of(sequence), parts_of(sequence, kind_of(sequence))) {}

Term PackedSequence::split(Call& node, const Term& x, int64_t axis, const Term& lengths,
                           const Size& each, bool keeps_axis) {
  Kind kind = kind_of(x);
  kind.is_sequence = true;
  kind.shape[axis] = each;
  Shape shape = x.shape();
  if (!keeps_axis) {
    kind.shape.erase(kind.shape.begin() + axis);
    shape.erase(shape.begin() + axis);
  }
  const Size outer = product(part(x.shape(), 0, axis));
  const Size inner = product(part(x.shape(), axis + 1));
  const Size& count = lengths.size(0);
  const Term offsets = reshape(cumulate(reshape(lengths, {1, count, 1}), "sum", true), {count, 1});
  Term table = where(is_column(node, 0), offsets * offsets.scalar(outer * inner),
                     item_row(node.builder(), 0, shape));
  if (keeps_axis) {
    table = where(is_column(node, ItemRow::first_size_column + axis), along(lengths, 0, 2), table);
  }
  const Term elements =
      outer == 1 ? flat(x)
                 : call("SplitItems", {reshape(x, {outer, x.size(axis), inner}), lengths});
  return from_parts({elements, table}, kind);
}

void PackedSequence::expect_rank(std::optional<int64_t> rank) {
  if (kind_.ranks != Kind::Ranks::Many || !rank || *rank < 0) return;
  kind_.ranks = Kind::Ranks::One;
  kind_.shape.assign(*rank, any_size);
}

int64_t PackedSequence::rank() const {
  if (kind_.ranks == Kind::Ranks::None) fail("the sequence is empty");
  check_item_rank(std::ssize(kind_.shape));
  return std::ssize(kind_.shape);
}

std::pair<Size, Shape> PackedSequence::locate(Scope& scope, const Size& position) const {
  const Term row = slice(item(table_, position), 0, 0, ItemRow::first_size_column + rank());
  const Shape numbers = read_sizes(scope, row, counts);
  Builder& builder = table_.builder();
  builder.require({equals(numbers[1], rank()),
                   Message("item {} has rank {}, not {}", position, numbers[1], Size(rank()))});
  Shape shape = part(numbers, ItemRow::first_size_column);
  for (int64_t axis = 0; axis < rank(); ++axis) {
    const Size& known = kind_.shape[axis];
    if (known == any_size) continue;
    builder.require(
        {equals(shape[axis], known), Message("item {} has the size {} on axis {}, not {}", position,
                                             shape[axis], Size(axis), known)});
    shape[axis] = known;
  }
  return {numbers[0], shape};
}

Term PackedSequence::at_any_rank(Scope& scope, const Size& position) const {
  constexpr int64_t highest = ItemRow::max_rank;
  const Term row = item(table_, position);
  const Term rank = item(row, 1);
  const Term padded = concat(
      {expand(row.scalar(1), {highest}), slice(row, 0, ItemRow::first_size_column, highest)}, 0);
  const Shape shape =
      read_sizes(scope, gather(padded, iota(row.builder(), highest) + rank), counts);
  const Size start = read_sizes(scope, item(row, 0), counts)[0];
  const Ints ranks = iota(0, highest + 1);
  return from_parts({reshape(slice(elements_, 0, start, product(shape)), shape), rank},
                    {.possible_ranks = {ranks.begin(), ranks.end()}});
}

Term PackedSequence::at(Scope& scope, const Size& position) const {
  if (kind_.ranks == Kind::Ranks::Many) return at_any_rank(scope, position);
  const auto [start, shape] = locate(scope, position);
  return reshape(slice(elements_, 0, start, product(shape)), shape);
}

Term PackedSequence::with(const Term& item, const Size& position) const {
  Kind added = kind_of(item);
  const Terms parts = parts_of(item, added);
  added.possible_ranks.clear();
  added.is_sequence = true;
  const Kind kind = common_kind(kind_, added);
  Term row = item_row(item.builder(), elements_.size(0), parts[0].shape());
  if (has_several_ranks(item)) row = with_rank_in_row(row, parts[0].rank(), parts[1]);
  return from_parts({concat_rows({elements_, flat(parts[0])}),
                     concat_rows({slice(table_, 0, 0, position), row,
                                  slice(table_, 0, position, length() - position)})},
                    kind);
}

Term PackedSequence::without(const Size& position) const {
  const Term table = concat_rows(
      {slice(table_, 0, 0, position), slice(table_, 0, position + 1, length() - position - 1)});
  return from_parts({elements_, table}, kind_);
}

Term PackedSequence::joined(Call& node, int64_t axis, bool stacks) {
  node.require(at_most(1, length()), "the sequence is empty");
  if (kind_.ranks == Kind::Ranks::Many) {
    const Size first_rank = node.size(item(item(table_, 0), 1));
    expect_rank(node.decide_among(first_rank, iota(0, ItemRow::max_rank + 1)));
  }
  axis = normal_axis(axis, rank() + (stacks ? 1 : 0));
  Shape shape = locate(node.scope(), 0).second;
  const int64_t column = ItemRow::first_size_column + axis;
  const bool is_ragged = !stacks && kind_.shape[axis] == any_size;
  Term agrees = equal(table_, item(table_, 0)) | is_column(node, 0);
  if (is_ragged) agrees = agrees | is_column(node, column);
  node.require(equals(count_true(node, !agrees), 0), "the items of the sequence differ in shape");
  if (stacks) shape.insert(shape.begin() + axis, 1);
  shape[axis] =
      is_ragged ? node.size(total(item(table_, column, 1), {0}), counts) : shape[axis] * length();
  return call("JoinItems", {elements_, table_}, {{"axis", Size(axis)}, {"shape", shape}});
}

}  // namespace tenon::onnx
