#include "ir/axis_flow.h"

#include <algorithm>

#include "support/error.h"

namespace tenon {
namespace {

bool follows_elementwise(const Op& op) { return op.is_elementwise && !op.axes.follow; }

/// Whether the view's result gets shorter along `axis` when its input does along `source_axis`. It
/// does not if an attribute that only its own inference understands fixes the length.
bool shrinks_with_input(const Node& view, int64_t axis, int64_t source_axis) try {
  const Size length = Size::symbol("length of a part");
  Value input(view.input()->type, nullptr, nullptr);
  input.type.shape[source_axis] = length;
  std::vector<Value*> inputs = view.inputs();
  inputs[0] = &input;
  Shape expected = view.output()->shape();
  expected[axis] = length;
  const Node part(view.op(), inputs, attributes_for_part(view, axis, length));
  return infer(part).results.at(0).shape == expected;
} catch (const Error&) {
  return false;
}

/// An axis passes if the index map copies its position to one axis, and uses it nowhere else.
std::optional<Passage> through_view(const Node& view, int64_t axis) {
  const Index index = index_over(view.output()->shape());
  const Index source = view.op().source_index(view, index);
  const int64_t source_axis = std::ranges::find(source, index[axis]) - source.begin();
  const auto depends = [&](const Size& position) {
    return (position.axes() & index[axis].axes()) != 0;
  };
  if (source_axis == std::ssize(source) || std::ranges::count_if(source, depends) != 1 ||
      !shrinks_with_input(view, axis, source_axis)) {
    return std::nullopt;
  }
  return Passage{{source_axis}};
}

std::optional<Passage> declared_passage(const Node& node, int64_t axis) {
  const Op& op = node.op();
  if (op.axes.follow) return op.axes.follow(node, axis);
  if (op.is_elementwise || op.form == Form::Copy) return Passage::aligned(node, axis);
  return op.form == Form::View ? through_view(node, axis) : std::nullopt;
}

}  // namespace

std::optional<Passage> follow_axis(const Node& node, int64_t axis) {
  if (node.output_count() != 1) return std::nullopt;
  const Size& length = node.output()->shape()[axis];
  std::optional<Passage> passage = declared_passage(node, axis);
  if (!passage) return std::nullopt;

  passage->operand_axes.resize(node.inputs().size());
  bool reaches_an_operand = false;
  for (std::size_t i = 0; i < node.inputs().size(); ++i) {
    std::optional<int64_t>& own = passage->operand_axes[i];
    if (!own) continue;
    const Shape& shape = node.input(i)->shape();
    if (*own < 0 || *own >= std::ssize(shape)) {
      fail("{}: the axes clause of {} names axis {} of {}", node.label(), node.op().name, *own,
           node.input(i)->type.str());
    }
    if (shape[*own] == 1) {
      own.reset();
    } else if (shape[*own] == length) {
      reaches_an_operand = true;
    } else {
      return std::nullopt;  // only a run can tell whether it broadcasts
    }
  }
  return reaches_an_operand ? passage : std::nullopt;
}

Attributes attributes_for_part(const Node& node, int64_t axis, const Size& length) {
  Attributes attributes = node.attributes;
  const auto* stated = std::get_if<Shape>(node.attributes.find("shape"));
  if (node.op().form == Form::View && stated != nullptr && *stated == node.output()->shape()) {
    Shape shape = *stated;
    shape[axis] = length;
    attributes.set("shape", shape);
  }
  return attributes;
}

bool works_in_any_order(const Op& op) {
  return follows_elementwise(op) || op.axes.reorderable_operands > 0;
}

bool follows_a_transpose(const Value* value) {
  constexpr std::size_t most_to_visit = 32;
  std::vector<const Value*> values{value};
  for (std::size_t i = 0; i < std::min(values.size(), most_to_visit); ++i) {
    const Node* node = values[i]->producer();
    if (node == nullptr) continue;
    if (node->is("Transpose")) return true;
    if (!node->is("Reshape") && !works_in_any_order(node->op())) continue;
    values.insert(values.end(), node->inputs().begin(), node->inputs().end());
  }
  return false;
}

std::vector<Value*> reorderable_operands(const Node& node) {
  std::vector<Value*> operands = node.inputs();
  if (!follows_elementwise(node.op()))
    operands.resize(std::min(operands.size(), node.op().axes.reorderable_operands));
  return operands;
}

Attributes attributes_before_transpose(const Node& node, const Ints& permutation) {
  const auto before = [&](int64_t axis) {
    return permutation[normal_axis(axis, std::ssize(permutation))];
  };
  Attributes attributes = node.attributes;
  for (const std::string& name : node.op().axes.attributes_naming_axes) {
    if (std::get_if<Shape>(attributes.find(name)) == nullptr) {
      attributes.set(name, Size(before(attributes.integer(name))));
      continue;
    }
    Ints axes = attributes.integers(name);
    std::ranges::transform(axes, axes.begin(), before);
    std::ranges::sort(axes);
    attributes.set(name, shape_of(axes));
  }
  for (const std::string& name : node.op().axes.attributes_per_axis)
    attributes.set(name, permuted(attributes.sizes(name), inverse(permutation)));
  return attributes;
}

}  // namespace tenon
