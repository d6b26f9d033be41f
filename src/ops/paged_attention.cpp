#include "ops/paged_attention.h"

#include "ops/builtin.h"
#include "ops/quantisation.h"
#include "support/error.h"
#include "support/row_place.h"

namespace tenon {
namespace {

using enum DType;
using enum PagedOperand::Number;

/// The widest vector of floats, of which a page holds a whole number.
constexpr int64_t least_slots = 16;
constexpr int64_t key_slot_axis = 3;
constexpr int64_t value_slot_axis = 2;
/// More rows than this give the threads enough to do with their spans in one part.
constexpr int64_t most_rows_to_split = 8;

void require_shape(Inference& in, std::size_t input, const Shape& shape) {
  if (in.shape(input).size() != shape.size())
    fail("{} should have rank {}", in.type(input).str(), shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    in.require(equals(in.shape(input)[axis], shape[axis]), "{} should have the shape {}",
               in.type(input), shape);
  }
}

void infer_place_rows(Inference& in) {
  if (in.type(0).rank() != 1 || in.type(2).rank() != 2)
    fail("needs lists of sequences and positions, and a matrix of pages");
  if (in.attributes.integer("slots") < 1 || in.attributes.integer("window") < 0)
    fail("a page needs a slot, and a window cannot be negative");
  require_shape(in, 1, in.shape(0));
  in.result(I64, {in.shape(0)[0], int64_t{RowPlace::Columns}});
}

void infer_write_pages(Inference& in) {
  const int64_t axis = in.attributes.integer("slot_axis");
  if (axis < 1 || axis >= in.type().rank() || in.type(1).rank() != 2)
    fail("{} is not a pool with its slots on axis {}", in.type().str(), axis);
  const Size& rows = in.shape(1)[0];
  require_shape(in, 1, {rows, int64_t{RowPlace::Columns}});
  require_shape(
      in, 2,
      concatenated(concatenated({rows}, part(in.shape(), 1, axis)), part(in.shape(), axis + 1)));
  in.results.push_back(in.type());
}

Update write_row(const Element& e) {
  const auto place = [&](RowPlace::Column column) {
    return e.read(1, {e.index[0], int64_t{column}});
  };
  std::vector<Expr> position = as_exprs(e.index);
  position[0] = place(RowPlace::Page);
  position.insert(position.begin() + e.attributes().integer("slot_axis"), place(RowPlace::Slot));
  return {position, e.read(2, e.index)};
}

/// Either one, or one for each span that a query can see.
Size count_parts(const Inference& in) {
  Size spans = ceil_div(in.shape(Table)[1], pages_in_a_span);
  if (const Size& window = in.attributes.size("window"); window != 0)
    spans = min(spans, ceil_div(window - 1, pages_in_a_span * in.shape(Keys)[key_slot_axis]) + 1);
  return if_negative(most_rows_to_split - in.shape(Queries)[0], 1, max(spans, 1));
}

void infer_paged_attention(Inference& in) {
  const Shape& keys = in.shape(Keys);
  if (in.type(Queries).rank() != 3 || in.type(Table).rank() != 2 || keys.size() != 4 ||
      !constants_in(part(keys, 1)) || !constants_in(part(in.shape(Queries), 1)) ||
      product(part(keys, 1)) == 0 || floor_mod(keys[3], least_slots) != 0) {
    fail(
        "needs queries [rows, heads, features] and keys [pages, heads, features, slots], of which "
        "only the first size may be symbolic. The slots must be a multiple of {}",
        least_slots);
  }
  const Shape& queries = in.shape(Queries);
  if (queries[1] == 0 || floor_mod(queries[1], keys[1]) != 0)
    fail("{} heads of queries cannot share {} of keys", queries[1].str(), keys[1].str());
  if ((in.dtype(Keys) == I8 ? ValueScales : Values) + 1U != in.node.inputs().size())
    fail("pools of i8, and no others, need two pools of scales");
  require_shape(in, Queries, {queries[0], queries[1], keys[2]});
  require_shape(in, Places, {queries[0], int64_t{RowPlace::Columns}});
  require_shape(in, Values, {keys[0], keys[1], keys[3], keys[2]});
  for (std::size_t i = KeyScales; i < in.node.inputs().size(); ++i)
    require_shape(in, i, {keys[0], keys[1], keys[3]});
  const Shape parts{queries[0], count_parts(in), queries[1]};
  for (const Shape& shape : {concatenated(parts, {queries[2]}), parts, parts})
    in.result(F32, shape);
}

void infer_join_spans(Inference& in) {
  const Shape& sums = in.shape(PagedPart::Sums);
  if (sums.size() != 4 || !constants_in(part(sums, 2)))
    fail("needs sums [rows, parts, heads, features], of which the last two sizes are constant");
  for (const auto input : {PagedPart::Totals, PagedPart::Shifts})
    require_shape(in, input, part(sums, 0, -1));
  in.result(F32, {sums[0], sums[2], sums[3]});
}

/// As if each row saw all that its line of the table has room for.
Size paged_flops(const Node& node) {
  const Size room = node.input(Table)->shape()[1] * node.input(Keys)->shape()[key_slot_axis];
  const Size& window = node.attributes.size("window");
  return 4 * node.input(Queries)->type.count() * (window == 0 ? room : min(room, window));
}

/// The bytes of each head of each row, and their scale, which is NaN unless the head is finite.
std::pair<Term, Term> in_bytes(const Term& x) {
  constexpr double least_scale = 0x1p-120;
  const Term largest = reduce("ReduceMax", magnitude(x), {2});
  const Term scale = max(largest / INT8_MAX, largest.scalar(least_scale)) + largest * 0;
  return {Quantisation{scale, std::nullopt}.quantise(x, I8), squeeze(scale, {2})};
}

}  // namespace

Terms paged_attention(const Term& queries, const Term& keys, const Term& values,
                      const PagedRows& rows, const Terms& pools, double scale, double softcap) {
  const bool has_scales = pools.size() == 4;
  if (pools.size() != 2 && !has_scales) fail("needs two pools, or four with their scales");
  for (const Term& x : {queries, keys, values}) require_rank(x, 3);
  require_rank(pools[0], 4);
  const Term places = call("PlaceRows", {rows.sequences, rows.positions, rows.table},
                           {{"pages", pools[0].size(0)},
                            {"slots", pools[0].size(key_slot_axis)},
                            {"window", Size(rows.window)}});
  Terms fresh{keys, values};
  for (std::size_t i = 0; has_scales && i < 2; ++i) {
    const auto [codes, scales] = in_bytes(cast(fresh[i], F32));
    fresh[i] = codes;
    fresh.push_back(scales);
  }
  Terms written;
  for (std::size_t i = 0; i < pools.size(); ++i) {
    written.push_back(call("WritePages", {pools[i], places, cast(fresh[i], pools[i].dtype())},
                           {{"slot_axis", Size(i == 0 ? key_slot_axis : value_slot_axis)}}));
  }
  const Terms operands = concatenated({cast(queries, F32), places, rows.table}, written);
  const Node& parts = queries.builder().node(
      "PagedAttention", {operands.begin(), operands.end()},
      {{"scale", scale}, {"softcap", softcap}, {"window", Size(rows.window)}});
  const Term result = call("JoinSpans", terms_of(queries.builder(), parts.outputs()));
  return concatenated({cast(result, queries.dtype())}, written);
}

void define_paged_attention(Registry& ops) {
  // Gives a RowPlace for each row, in pools of `pages` pages of `slots` positions. It fails unless
  // each page that a row can see is in the pools, and each that a row writes is seen by no other
  // sequence.
  ops.op("PlaceRows")
      .input("sequences", {I64})
      .input("positions", {I64})
      .input("table", {I64})
      .attribute("pages", AttributeKind::Int)
      .attribute("slots", AttributeKind::Int)
      .attribute("window", AttributeKind::Int)
      .infer(infer_place_rows)
      .role(Role::PageCheck)
      .host("place_rows");

  const DTypeSet stored = half_floats | DTypeSet{F32, I8};
  // The rows have the axes of the pool, without that of the slots.
  ops.op("WritePages")
      .input("pool", stored)
      .input("places", {I64})
      .input("rows", "pool")
      .attribute("slot_axis", AttributeKind::Int)
      .infer(infer_write_pages)
      .role(Role::PageWrite)
      .update(2, write_row);

  // Each head of the pools serves a group of neighbouring heads of the queries.
  ops.op("PagedAttention")
      .input("queries", {F32}, Strides::UnitInner)
      .input("places", {I64}, Strides::Dense)
      .input("table", {I64}, Strides::Dense)
      .input("keys", stored, Strides::Dense)
      .input("values", "keys", Strides::Dense)
      .input("scales", {F32}, Strides::Dense)
      .variadic(0)
      .attribute("scale", 1.0)
      .attribute("softcap", 0.0)
      .attribute("window", Size(0))
      .infer(infer_paged_attention)
      .role(Role::PageRead)
      .family("paged_attention", paged_flops);

  ops.op("JoinSpans")
      .input("sums", {F32}, Strides::Dense)
      .input("totals", {F32}, Strides::Dense)
      .input("shifts", {F32}, Strides::Dense)
      .infer(infer_join_spans)
      .family("join_spans", [](const Node& node) { return 4 * node.input()->type.count(); });
}

}  // namespace tenon
