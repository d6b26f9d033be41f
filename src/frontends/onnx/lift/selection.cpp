// The operators that pick elements by their values. A host kernel finds the positions, and
// ordinary operators count them beforehand and gather afterwards.
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// The position in `shape` of each row-major number, one list for each axis.
Terms coordinates(Term numbers, const Shape& shape) {
  Terms lists(shape.size(), numbers);
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis) {
    lists[axis] = call("Rem", {numbers, numbers.scalar(shape[axis])});
    lists[0] = numbers = numbers / numbers.scalar(shape[axis]);
  }
  return lists;
}

Terms top_k(Call& node) {
  const Term x = node.input();
  const int64_t axis = normal_axis(node.integer("axis", -1), x.rank());
  const Size count = node.has("k") ? node.integer("k") : node.size(node.input(1), counts);
  node.ignore({"sorted"});
  const Term rows = move_axis(as_sortable(x), axis, -1);
  const Shape outer = part(rows.shape(), 0, -1);
  const Term best = call("TopPositions", {reshape(rows, {product(outer), x.size(axis)})},
                         {{"count", count}, {"largest", Size(node.integer("largest", 1))}});
  const Term indices = move_axis(reshape(best, concatenated(outer, {count})), -1, axis);
  return {gather_elements(x, indices, axis), indices};
}

Term non_zero_positions(Call& node) {
  const Term x = node.input();
  const Term found = true_positions(node, flat(cast(x, DType::Bool)));
  if (x.rank() == 0) return expand(found.scalar(0), {0, found.size(0)});
  return stack(coordinates(found, x.shape()), 0);
}

/// Without an axis, these operators work on the flattened input.
std::pair<Term, int64_t> input_and_axis(Call& node) {
  const Term x = node.input();
  if (!node.has("axis")) return {flat(x), 0};
  return {x, normal_axis(node.integer("axis"), x.rank())};
}

Term compress(Call& node) {
  const auto [x, axis] = input_and_axis(node);
  return gather(x, true_positions(node, input_of_rank(node, 1, 1)), axis);
}

Term inverse_permutation(Call& node, const Term& order) {
  return scatter(order, order, positions(node, order.size(0)));
}

struct Grouping {
  bool only_neighbours = false;
  bool nans_are_equal = false;
  bool by_arrival = false;
};

/// Sorts the slices, and finds where each run of equal ones starts.
Terms group_slices(Call& node, const Grouping& grouping) {
  const auto [x, axis] = input_and_axis(node);
  const Size count = x.size(axis);
  const Term slices = move_axis(as_sortable(x), axis, 0);
  const Term rows = reshape(slices, {count, product(part(slices.shape(), 1))});
  const Term place = positions(node, count);
  const Term order = grouping.only_neighbours ? place : call("RowOrder", rows);

  const Term sorted = gather(rows, order);
  const Term previous = gather(sorted, max(place - 1, place.scalar(0)));
  Term differs = !equal(sorted, previous);
  if (grouping.nans_are_equal)
    differs = differs & (equal(sorted, sorted) | equal(previous, previous));
  const Term is_start = is_zero(place) | flat(reduce("ReduceMax", differs, {1}));
  const Term starts = true_positions(node, is_start);
  const Term run = flat(cumulate(reshape(cast(is_start, DType::I64), {1, count, 1}), "sum")) - 1;

  Term firsts = gather(order, starts);
  Term groups = gather(run, inverse_permutation(node, order));
  Term sizes = slice(concat({starts, node.list({count})}, 0), 0, 1, starts.size(0)) - starts;
  if (grouping.by_arrival) {
    const Term by_arrival = call("RowOrder", unsqueeze(firsts, {1}));
    firsts = gather(firsts, by_arrival);
    sizes = gather(sizes, by_arrival);
    groups = gather(inverse_permutation(node, by_arrival), groups);
  }
  return {gather(x, firsts, axis), firsts, groups, sizes};
}

Term non_max_suppression(Call& node) {
  Term boxes = input_of_rank(node, 0, 3);
  if (node.flag("center_point_box")) {
    node.require(equals(boxes.size(2), 4), "{} does not hold boxes", boxes.type());
    const Term centres = slice(boxes, 2, 0, 2);
    const Term halves = slice(boxes, 2, 2, 2) * 0.5;
    boxes = concat({centres - halves, centres + halves}, 2);
  }
  const std::optional<Term> limit = non_empty_input(node, 2);
  Terms inputs{boxes, node.input(1),
               reshape(non_empty_input(node, 3).value_or(boxes.scalar(0)), {})};
  if (const std::optional<Term> score = non_empty_input(node, 4)) {
    inputs.push_back(reshape(*score, {}));
  }
  const Size count = limit ? min(max(node.size(*limit), 0), boxes.size(1)) : 0;
  const Term slots = call("SelectBoxes", inputs, {{"count", count}});
  const Term filled = true_positions(node, flat(!below_zero(slots)));
  Terms columns = coordinates(filled, slots.shape());
  columns.back() = gather(flat(slots), filled);
  return stack(columns, 1);
}

}  // namespace

void add_selection_lifters(Lifters& lifters) {
  lifters.add("TopK", top_k);
  lifters.add("NonZero", non_zero_positions);
  lifters.add("Compress", compress);
  lifters.add("Unique", [](Call& node) {
    return group_slices(node, {.nans_are_equal = true, .by_arrival = !node.flag("sorted", true)});
  });
  // PyTorch's Unique, for which each NaN is a value of its own.
  lifters.add("ai.tenon.Distinct", [](Call& node) {
    return group_slices(node, {.only_neighbours = node.flag("consecutive")});
  });
  lifters.add("NonMaxSuppression", non_max_suppression);
}

}  // namespace tenon::onnx
