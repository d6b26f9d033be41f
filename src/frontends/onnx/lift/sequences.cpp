// The operators on sequences and optionals. A sequence stays a list of values for as long as its
// length and the positions are known at compile time.
#include <algorithm>

#include "frontends/onnx/branches.h"
#include "frontends/onnx/compound_loop.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/packed_sequence.h"
#include "frontends/onnx/terms.h"
#include "ir/editing.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// In a list, each item is a value of the graph. Longer sequences are packed.
constexpr int64_t max_listed_items = 1024;

Term sequence_input(Call& node) {
  const Term input = content_of(node, node.any_input());
  if (!held_by("Sequence", input) && !held_by("PackedSequence", input)) {
    fail("input 0 is not a sequence");
  }
  return input;
}

std::optional<Terms> listed_items(const Term& sequence) { return held_by("Sequence", sequence); }

Size length_of(const Term& sequence) {
  const std::optional<Terms> items = listed_items(sequence);
  return items ? std::ssize(*items) : PackedSequence(sequence).length();
}

std::optional<int64_t> rank_in(const ValueInfoProto* declared) {
  if (declared == nullptr || !declared->shape) return std::nullopt;
  return std::ssize(*declared->shape);
}

std::optional<int64_t> declared_rank(const Call& node) {
  return rank_in(node.scope().declared_output(node.node().outputs.at(0)));
}

/// Input `i`, wrapped, as one of `choices` positions in a sequence of `length`. By default the
/// last.
Size read_position(Call& node, std::size_t i, const Size& length, const Size& choices) {
  const std::optional<Term> given = node.optional_input(i);
  const Size position = given ? node.size(*given) : choices - 1;
  for (const Condition& inside : {at_most(-length, position), at_most(position, choices - 1)}) {
    node.require(inside, "position {} is out of range for a sequence of {}", position, length);
  }
  return given ? if_negative(position, position + length, position) : position;
}

Term sequence_at(Call& node) {
  const Term sequence = sequence_input(node);
  const Size length = length_of(sequence);
  if (!node.optional_input(1)) fail("input 1 is missing");
  const Size position = read_position(node, 1, length, length);
  const std::optional<Terms> items = listed_items(sequence);
  if (items && position.is_constant()) return items->at(position.constant());
  PackedSequence packed(sequence);
  packed.expect_rank(declared_rank(node));
  return packed.at(node.scope(), position);
}

Term sequence_insert(Call& node) {
  const Term sequence = sequence_input(node);
  const Size length = length_of(sequence);
  const Size position = read_position(node, 2, length, length + 1);
  const Term item = node.input(1);
  std::optional<Terms> items = listed_items(sequence);
  if (!items || !position.is_constant()) return PackedSequence(sequence).with(item, position);
  items->insert(items->begin() + position.constant(), item);
  return sequence_of(node.builder(), item.dtype(), *items);
}

Term sequence_erase(Call& node) {
  const Term sequence = sequence_input(node);
  const Size length = length_of(sequence);
  const Size position = read_position(node, 1, length, length);
  std::optional<Terms> items = listed_items(sequence);
  if (!items || !position.is_constant()) return PackedSequence(sequence).without(position);
  const DType dtype = items->front().dtype();
  items->erase(items->begin() + position.constant());
  return sequence_of(node.builder(), dtype, *items);
}

bool can_list(const Size& count) {
  return count.is_constant() && count.constant() <= max_listed_items;
}

/// Into parts of `each`, of which the last may be shorter.
Term split_evenly(Call& node, const Term& x, int64_t axis, const Size& each, bool keeps_axis) {
  node.require(at_most(1, each), "cannot split into parts of {}", each);
  const Size& size = x.size(axis);
  const Size step = max(min(each, max_dimension), 1);
  const Size count = ceil_div(size, step);
  if (!can_list(count)) {
    const Term starts = positions(node, count) * node.list({step});
    const Term lengths = min(node.list({size}) - starts, node.list({step}));
    return PackedSequence::split(node, x, axis, lengths, step == 1 ? 1 : any_size, keeps_axis);
  }
  Terms items;
  for (int64_t i = 0; i < count.constant(); ++i) {
    const Term piece = slice(x, axis, step * i, min(step, size - step * i));
    items.push_back(keeps_axis ? piece : squeeze(piece, {axis}));
  }
  return sequence_of(node.builder(), x.dtype(), items);
}

/// The one length that a list repeats, if it is known to, or else `any_size`.
Size each_of(const Term& lengths) {
  const std::optional<double> each = scalar_in(viewed_source(lengths));
  return each && *each >= 0 && *each <= max_dimension ? static_cast<int64_t>(*each) : any_size;
}

Term split_to_sequence(Call& node) {
  const Term x = node.input();
  const int64_t axis = normal_axis(node.integer("axis", 0), x.rank());
  const bool keeps_axis = node.flag("keepdims", true);
  const std::optional<Term> split = node.optional_input(1);
  if (!split) return split_evenly(node, x, axis, 1, keeps_axis);
  if (split->rank() == 0) return split_evenly(node, x, axis, node.size(*split, counts), true);

  const Term lengths = cast(input_of_rank(node, 1, 1), DType::I64);
  if (can_list(lengths.size(0))) {
    return sequence_of(node.builder(), x.dtype(),
                       split_into(node, x, axis, node.sizes(lengths, counts)));
  }
  const Size outside = count_true(node, !is_within(lengths, x.size(axis) + 1));
  const Size sum = node.size(total(lengths, {0}));
  for (const Condition& fits : {equals(outside, 0), equals(sum, x.size(axis))}) {
    node.require(fits, "cannot split {} into those lengths", x.size(axis));
  }
  return PackedSequence::split(node, x, axis, lengths, each_of(lengths), true);
}

Term concat_from_sequence(Call& node) {
  const Term sequence = sequence_input(node);
  const int64_t axis = node.integer("axis");
  const bool stacks = node.flag("new_axis");
  if (const std::optional<Terms> items = listed_items(sequence)) {
    if (items->empty()) fail("the sequence is empty");
    return stacks ? stack(*items, axis) : concat(*items, axis);
  }
  PackedSequence packed(sequence);
  if (const auto rank = declared_rank(node)) packed.expect_rank(*rank - (stacks ? 1 : 0));
  return packed.joined(node, axis, stacks);
}

/// A sequence with no items, of the type that the body declares for each of its results.
Terms empty_results(Builder& builder, const GraphProto& body) {
  Terms sequences;
  for (const ValueInfoProto& output : body.outputs) {
    const DType dtype = output.elem_type == 0 ? DType::F32 : dtype_from_onnx(output.elem_type);
    sequences.push_back(sequence_of(builder, dtype, {}));
  }
  return sequences;
}

/// Imports a copy of the body for each item. Gives up if the first shows that the copies would
/// leave too few nodes for the rest of the model.
std::optional<Terms> map_listed(Call& node, const GraphProto& body, const Terms& inputs,
                                int64_t length) {
  const int64_t& nodes_left = node.scope().import().nodes_left;
  const int64_t before = nodes_left;
  std::vector<Terms> columns(body.outputs.size());
  for (int64_t k = 0; k < length; ++k) {
    if (k == 1 && (before - nodes_left) * length > before / 2) return std::nullopt;
    Terms arguments;
    for (const Term& input : inputs) {
      const std::optional<Terms> items = listed_items(input);
      arguments.push_back(items ? items->at(k) : input);
    }
    const Terms results = import_subgraph(node.scope(), node.builder(), body, arguments, k);
    if (std::ranges::any_of(results, has_several_ranks)) return std::nullopt;
    for (std::size_t i = 0; i < results.size(); ++i) columns[i].push_back(results[i]);
  }
  Terms sequences;
  for (const Terms& column : columns) {
    sequences.push_back(sequence_of(node.builder(), column[0].dtype(), column));
  }
  return sequences;
}

Terms map_packed(Call& node, const GraphProto& body, const Terms& inputs, const Size& length) {
  return CompoundLoop(node.builder(), length, empty_results(node.builder(), body))
      .run([&](Builder& inner, const Size& counter, Terms sequences) {
        Terms arguments = terms_of(inner, {inputs.begin(), inputs.end()});
        for (std::size_t i = 0; i < arguments.size(); ++i) {
          if (!is_compound(arguments[i])) continue;
          PackedSequence packed(arguments[i]);
          packed.expect_rank(rank_in(&body.inputs[i]));
          arguments[i] = packed.at(node.scope(), counter);
        }
        const Terms results = import_subgraph(node.scope(), inner, body, arguments, counter);
        for (std::size_t i = 0; i < results.size(); ++i) {
          if (is_compound(results[i]) && !has_several_ranks(results[i]))
            fail("the items of a sequence must be tensors");
          const PackedSequence packed(sequences[i]);
          sequences[i] = packed.with(results[i], packed.length());
        }
        return Iteration{sequences};
      });
}

Terms sequence_map(Call& node) {
  const GraphProto& body = node.graph("body");
  const Size length = length_of(sequence_input(node));
  Terms inputs;
  bool are_listed = true;
  for (std::size_t i = 0; i < body.inputs.size(); ++i) {
    const Term& input = inputs.emplace_back(content_of(node, node.any_input(i)));
    if (!kind_of(input).is_sequence) continue;
    node.require(equals(length_of(input), length), "the sequences have {} and {} items", length,
                 length_of(input));
    are_listed = are_listed && listed_items(input);
  }
  if (length == 0) return empty_results(node.builder(), body);
  if (are_listed && length.is_constant()) {
    if (auto sequences = map_listed(node, body, inputs, length.constant()))
      return *std::move(sequences);
  }
  return map_packed(node, body, inputs, length);
}

Term make_optional(Call& node) {
  const ValueInfoProto* type = node.type("type");
  if (const std::optional<Term> content = node.optional_any_input(0)) {
    if (kind_of(*content).is_optional) fail("an optional cannot hold another");
    return call("Optional", {node.scalar(DType::Bool, 1), *content});
  }
  if (type == nullptr) fail("needs an input or the attribute type");
  return empty_optional(node.builder(), {.dtype = dtype_from_onnx(type->elem_type),
                                         .is_sequence = type->is_sequence});
}

Term optional_has_element(Call& node) {
  const std::optional<Term> input = node.optional_any_input(0);
  const std::optional<Terms> optional = input ? held_by("Optional", *input) : std::nullopt;
  return optional ? optional->at(0) : node.scalar(DType::Bool, input ? 1 : 0);
}

}  // namespace

void add_sequence_lifters(Lifters& lifters) {
  lifters.add("Identity", [](Call& node) { return node.any_input(); });
  lifters.add("SequenceEmpty", [](Call& node) {
    return sequence_of(node.builder(), node.dtype("dtype", DType::F32), {});
  });
  lifters.add("SequenceConstruct", [](Call& node) {
    return sequence_of(node.builder(), node.input().dtype(), node.inputs());
  });
  lifters.add("SequenceLength",
              [](Call& node) { return reshape(node.list({length_of(sequence_input(node))}), {}); });
  lifters.add("SequenceAt", sequence_at);
  lifters.add("SequenceInsert", sequence_insert);
  lifters.add("SequenceErase", sequence_erase);
  lifters.add("SplitToSequence", split_to_sequence);
  lifters.add("ConcatFromSequence", concat_from_sequence);
  lifters.add("SequenceMap", sequence_map);
  lifters.add("Optional", make_optional);
  lifters.add("OptionalHasElement", optional_has_element);
  lifters.add("OptionalGetElement", [](Call& node) { return content_of(node, node.any_input()); });
}

}  // namespace tenon::onnx
