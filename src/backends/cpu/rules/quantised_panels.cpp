// A weight that is computed from bytes, by a Dequantise or in any other way, is decoded inside the
// product's kernel, one panel of columns at a time. Storing all that it is computed from in panels
// too lets the kernel stream it from memory.
#include "backends/cpu/rules/quantised_panels.h"

#include <algorithm>

#include "ir/axis_flow.h"
#include "ir/editing.h"
#include "ir/stored.h"
#include "ops/quantisation.h"

namespace tenon {
namespace {

/// Folding decodes a smaller weight outright.
constexpr int64_t max_folded_codes = 4096;

/// Whether the value will be a constant of the same size as what it is stored as.
bool is_read_as_stored(Value* value) {
  const Value* source = viewed_source(value);
  return (is_stored(source) || source->producer()->is("PackPlanes")) &&
         known_at_most(value->type.count(), source->type.count());
}

/// Calls `visit` with each operand that has the columns, which lie on `axis` of `value`.
void for_each_source(const Value* value, int64_t axis,
                     const std::function<void(std::size_t, int64_t)>& visit) {
  const Node& node = *value->producer();
  if (!node.op().is_elementwise && node.op().form != Form::View) return;
  const std::optional<Passage> passage = follow_axis(node, axis);
  for (std::size_t i = 0; passage && i < node.inputs().size(); ++i) {
    if (const std::optional<int64_t> inner = passage->operand_axes[i]) visit(i, *inner);
  }
}

bool comes_from_bytes(Value* value, int64_t axis) {
  if (is_read_as_stored(value)) {
    return bytes_of(value->dtype()) == 1 && !known_at_most(value->type.count(), max_folded_codes);
  }
  bool found = false;
  for_each_source(value, axis, [&](std::size_t i, int64_t inner) {
    found = found || comes_from_bytes(value->producer()->input(i), inner);
  });
  return found;
}

/// With no padding after the last column.
Term panels_of(const Term& matrix, const Size& width) {
  const auto flat = [](const Term& x) { return reshape(x, {x.type().count()}); };
  const Size rest = floor_mod(matrix.size(1), width);
  const Size whole = matrix.size(1) - rest;
  if (whole == 0) return flat(matrix);
  const Term panels = flat(call("Pack", {slice(matrix, 1, 0, whole)}, {{"width", width}}));
  return rest == 0 ? panels : concat({panels, flat(slice(matrix, 1, whole, rest))}, 0);
}

Term through_panels(const Term& x, int64_t axis, const Size& width) {
  if (is_read_as_stored(x)) {
    if (x.type().count() == x.size(axis)) return x;
    const Term moved = move_axis(x, axis, -1);
    const Term matrix = reshape(moved, {product(part(moved.shape(), 0, -1)), moved.size(-1)});
    const Term read = call("FromPanels", {panels_of(matrix, width)},
                           {{"shape", matrix.shape()}, {"width", width}});
    return move_axis(reshape(read, moved.shape()), -1, axis);
  }
  const Node& node = *x.value()->producer();
  std::vector<Value*> operands = node.inputs();
  for_each_source(x, axis, [&](std::size_t i, int64_t inner) {
    operands[i] = through_panels(x.term(operands[i]), inner, width);
  });
  if (operands == node.inputs()) return x;
  return x.term(x.builder().add(node.op().name, operands, node.attributes));
}

}  // namespace

Term decoded_from_panels(const Term& weight, const Size& width) {
  const int64_t axis = weight.rank() - 1;
  const bool is_decoded = bytes_of(weight.dtype()) >= 4 && weight.size(axis) != 1 &&
                          is_constant_expression(weight) && comes_from_bytes(weight, axis);
  return is_decoded ? through_panels(weight, axis, width) : weight;
}

Term columns_of(const Term& panels, const Term& indices) {
  const Node& pack = *panels.value()->producer();
  return call("PanelColumns", {panels, indices},
              {{"matrix", pack.input()->shape()}, {"group", pack.attributes.size("group")}});
}

}  // namespace tenon
