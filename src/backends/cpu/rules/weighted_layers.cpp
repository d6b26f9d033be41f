#include "backends/cpu/rules/weighted_layers.h"

#include <algorithm>

#include "ir/editing.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

/// Quantising an activation costs as much as multiplying it by this many columns saves.
constexpr int64_t least_columns = 32;
constexpr int64_t least_depth = 64;
/// With fewer, a tap is too short for the dot product, and the input is likely an image's colours.
constexpr int64_t least_channels = 16;
/// A smaller table takes little room, and may be no embedding.
constexpr int64_t least_table_elements = 1 << 20;

bool is_conv(const Match& m) { return m.root_node().is("Conv"); }

/// Whether each output pixel reads one input pixel, and no padding.
bool is_pointwise(const Window& window, const Term& x) {
  return std::ranges::all_of(iota(0, std::ssize(window.kernel)), [&](int64_t axis) {
    return window.kernel[axis] == 1 && window.padding[axis] == 0 &&
           window.output[axis] == floor_div(x.size(axis + 1) - 1, window.strides[axis]) + 1;
  });
}

}  // namespace

bool is_shared(const Value* weights) {
  const Node& node = *weights->producer();
  return weights->uses().size() > 1 || (node.inputs().size() == 1 && is_shared(node.input()));
}

std::optional<std::pair<Term, Term>> as_rows(const Match& m) {
  const Term weights = m.operands()[1];
  Term x = with_depth_of(m.operands()[0], weights);
  if (!is_conv(m)) return std::pair(x, weights);
  const Window window = Window::of(m.root_node());
  if (!is_pointwise(window, x)) return std::nullopt;
  for (int64_t axis = 0; axis < std::ssize(window.kernel); ++axis)
    x = slice(x, axis + 1, 0, window.output[axis], window.strides[axis]);
  return std::pair(x, reshape(weights, part(weights.shape(), -2)));
}

Rule weighted_product(const std::string& format, const PrecisionPlan& plan, const Pattern& x,
                      const Pattern& weights) {
  // Where the gain is measured, no rule of thumb need guess it.
  const bool is_measured = plan.option == "auto";
  return product_in(format, plan, x, weights)
      .require("its right operand is not one constant matrix",
               [=](const Match& m) {
                 return is_constant_expression(m[weights]) && !is_constant_expression(m[x]) &&
                        m[weights].type().count().is_constant() && m[weights].type().count() != 0 &&
                        (is_conv(m) || m[weights].rank() == 2);
               })
      .require("its weights are quantised already",
               [=](const Match& m) { return narrowest_source_bytes(m[weights]) > 1; })
      .require("it has groups, or few channels",
               [=](const Match& m) {
                 return !is_conv(m) ||
                        (m.root_node().attributes.size("groups") == 1 &&
                         (is_measured || known_at_most(least_channels, m[weights].size(-2))));
               })
      .require("it is too small to gain", [=](const Match& m) {
        return is_measured || (known_at_most(least_depth, depth_of(m[weights])) &&
                               known_at_most(least_columns, m[weights].size(-1)));
      });
}

Rule embedding(const std::string& format, const PrecisionPlan& plan, const Pattern& table,
               const Pattern& indices) {
  constexpr int64_t axes_for_blocks = 2;
  return Rule(op("Gather", {table, indices})).when([=](const Match& m) {
    return arithmetic_type(m.root().dtype()) == DType::F32 && m[table].rank() == 2 &&
           m.root_node().attributes.size("axis") == 0 &&
           m.root().rank() + axes_for_blocks <= max_rank && !is_constant_expression(m[indices]) &&
           known_at_most(least_depth, m[table].size(1)) &&
           known_at_most(least_table_elements, m[table].type().count()) &&
           narrowest_source_bytes(m[table]) > 1 && plan.format_for(m.root_node()) == format &&
           !plan.keeps(m.root_node());
  });
}

}  // namespace tenon
