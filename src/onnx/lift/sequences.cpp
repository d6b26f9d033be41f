// Sequences and optionals whose length is known at compile time. Each is a Sequence node over its
// items, which its readers look through, so that none is left when the import ends. An optional is
// a sequence of at most one item.
#include <algorithm>

#include "onnx/lifters.h"
#include "onnx/loop_builder.h"
#include "onnx/scope.h"
#include "onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// Each item is a value of the graph.
constexpr int64_t max_items = 65536;

Term sequence_of(Call& node, const Terms& items) {
  if (std::ssize(items) > max_items) fail("a sequence has at most {} items", max_items);
  return {node.builder(), node.builder().node("Sequence", {items.begin(), items.end()}).output()};
}

Terms items_of(const Term& sequence) {
  if (!is_sequence(sequence)) fail("expected a sequence whose length is known at compile time");
  return terms_of(sequence.builder(), sequence.value()->producer()->inputs());
}

Term any_input(Call& node, std::size_t i = 0) {
  const std::optional<Term> input = node.tensor_or_sequence(i);
  if (!input) fail("input {} is missing", i);
  return *input;
}

int64_t known(const Size& size, std::string_view what) {
  if (!size.is_constant()) fail("{} must be known at compile time", what);
  return size.constant();
}

/// Input `i`, wrapped, as one of `choices` positions in a sequence of `length`. By default the
/// last.
int64_t read_position(Call& node, std::size_t i, int64_t length, int64_t choices) {
  const std::optional<Term> given = node.optional_input(i);
  const int64_t position = given ? known(node.size(*given), "the position") : choices - 1;
  if (position < -length || position >= choices) {
    fail("position {} is out of range for a sequence of {}", position, length);
  }
  return position < 0 ? position + length : position;
}

Term sequence_at(Call& node) {
  const Terms items = items_of(any_input(node));
  return items[read_position(node, 1, std::ssize(items), std::ssize(items))];
}

Term sequence_insert(Call& node) {
  Terms items = items_of(any_input(node));
  const int64_t position = read_position(node, 2, std::ssize(items), std::ssize(items) + 1);
  items.insert(items.begin() + position, node.input(1));
  return sequence_of(node, items);
}

Term sequence_erase(Call& node) {
  Terms items = items_of(any_input(node));
  items.erase(items.begin() + read_position(node, 1, std::ssize(items), std::ssize(items)));
  return sequence_of(node, items);
}

Term split_to_sequence(Call& node) {
  const Term x = node.input();
  const int64_t axis = node.integer("axis", 0);
  const std::optional<Term> split = node.optional_input(1);
  Shape sizes = split ? node.sizes(*split, counts) : Shape{1};
  if (!split || split->rank() == 0) {
    const Size each = sizes[0];
    node.require(at_most(1, each), "cannot split into parts of {}", each);
    const int64_t count = known(ceil_div(x.size(axis), each), "the number of parts");
    if (count > max_items) fail("a sequence has at most {} items", max_items);
    sizes.clear();
    for (int64_t i = 0; i < count; ++i) sizes.push_back(min(each, x.size(axis) - each * i));
  }
  Terms items = split_into(node, x, axis, sizes);
  if (!node.flag("keepdims", true) && !split) {
    for (Term& item : items) item = squeeze(item, {axis});
  }
  return sequence_of(node, items);
}

Term concat_from_sequence(Call& node) {
  const Terms items = items_of(any_input(node));
  if (items.empty()) fail("the sequence is empty");
  const int64_t axis = node.integer("axis");
  return node.flag("new_axis") ? stack(items, axis) : concat(items, axis);
}

Terms sequence_map(Call& node) {
  const GraphProto& body = node.graph("body");
  const std::size_t length = items_of(any_input(node)).size();
  std::vector<Terms> arguments;
  for (std::size_t i = 0; i < body.inputs.size(); ++i) {
    const Term input = any_input(node, i);
    arguments.push_back(is_sequence(input) ? items_of(input) : Terms(length, input));
    if (arguments.back().size() != length) fail("the sequences differ in length");
  }
  std::vector<Terms> columns(body.outputs.size());
  for (std::size_t k = 0; k < length; ++k) {
    Scope inner(node.scope(), body, node.builder().region());
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      inner.define(body.inputs[i].name, arguments[i][k]);
    }
    const Terms results = terms_of(node.builder(), inner.run(output_names(body)));
    for (std::size_t i = 0; i < results.size(); ++i) columns[i].push_back(results[i]);
  }
  Terms sequences;
  for (const Terms& column : columns) sequences.push_back(sequence_of(node, column));
  return sequences;
}

Term make_optional(Call& node) {
  node.ignore({"type"});
  const std::optional<Term> content = node.tensor_or_sequence(0);
  Term optional = sequence_of(node, content ? Terms{*content} : Terms{});
  optional.value()->producer()->attributes.set("optional", Size(1));
  return optional;
}

/// Anything that is not an optional is its own content.
std::optional<Term> content_of(Call& node) {
  const std::optional<Term> input = node.tensor_or_sequence(0);
  const Node* producer = input ? input->value()->producer() : nullptr;
  if (producer != nullptr && producer->op().is_control_flow()) {
    fail("whether the optional has an element must be known at compile time");
  }
  if (!input || !is_sequence(*input) || producer->attributes.size("optional") == 0) return input;
  const Terms items = items_of(*input);
  return items.empty() ? std::nullopt : std::optional(items[0]);
}

Term optional_get_element(Call& node) {
  const std::optional<Term> content = content_of(node);
  if (!content) fail("the optional is empty");
  return *content;
}

}  // namespace

void add_sequence_lifters(Lifters& lifters) {
  lifters.add("Identity", [](Call& node) { return any_input(node); });
  lifters.add("SequenceEmpty", [](Call& node) {
    node.ignore({"dtype"});
    return sequence_of(node, {});
  });
  lifters.add("SequenceConstruct", [](Call& node) { return sequence_of(node, node.inputs()); });
  lifters.add("SequenceLength", [](Call& node) {
    return reshape(node.list({std::ssize(items_of(any_input(node)))}), {});
  });
  lifters.add("SequenceAt", sequence_at);
  lifters.add("SequenceInsert", sequence_insert);
  lifters.add("SequenceErase", sequence_erase);
  lifters.add("SplitToSequence", split_to_sequence);
  lifters.add("ConcatFromSequence", concat_from_sequence);
  lifters.add("SequenceMap", sequence_map);
  lifters.add("Optional", make_optional);
  lifters.add("OptionalHasElement",
              [](Call& node) { return node.scalar(DType::Bool, content_of(node) ? 1 : 0); });
  lifters.add("OptionalGetElement", optional_get_element);
}

}  // namespace tenon::onnx
