// Rules that shorten chains of views, and turn data movement into views.
#include <algorithm>

#include "ir/editing.h"
#include "rewrite/builtin.h"

namespace tenon {
namespace {

bool is_view(const Op& op) { return op.form == Form::View; }

/// The permutation that takes `source` to `result`, if the views between them amount to one.
std::optional<Ints> as_permutation(const Value* result, const Value* source) {
  if (result->rank() != source->rank()) return std::nullopt;
  const Index start = index_over(result->shape());
  const Index index = index_in(source, result, start);
  Ints permutation;
  for (int64_t axis = 0; axis < result->rank(); ++axis) {
    const Ints candidates = iota(0, source->rank());
    const auto found = std::ranges::find_if(candidates, [&](int64_t from) {
      return index[from] == start[axis] && source->shape()[from] == result->shape()[axis] &&
             std::ranges::count(permutation, from) == 0;
    });
    if (found == candidates.end()) return std::nullopt;
    permutation.push_back(*found);
  }
  return permutation;
}

Rule identity_view() {
  const Pattern x = any();
  return Rule(op(is_view, {x}))
      .when([=](const Match& m) {
        const Index index = index_over(m[x].shape());
        return m[x].type() == m.root().type() &&
               m.root_node().op().source_index(m.root_node(), index) == index;
      })
      .replace([=](const Match& m) { return m[x]; });
}

Rule merge_reshapes() {
  const Pattern x = any();
  return Rule(op("Reshape", {op("Reshape", {x})})).replace([=](const Match& m) {
    return reshape(m[x], m.root().shape());
  });
}

/// Two transposes, or a transpose between reshapes that merge and then split its other axes.
Rule merge_transposes() {
  const Pattern x = any();
  return Rule(either({op("Transpose", {op("Transpose", {x})}),
                      op("Reshape", {op("Transpose", {op("Reshape", {x})})})}))
      .when([=](const Match& m) { return as_permutation(m.root(), m[x]).has_value(); })
      .replace([=](const Match& m) {
        return transpose(m[x], as_permutation(m.root(), m[x]).value_or(Ints()));
      });
}

/// As when an image's pixels become a sequence of tokens, with the channels last on both sides.
Rule transposes_around_reshape() {
  const Pattern x = any();
  return Rule(op("Transpose", {op("Reshape", {op("Transpose", {x})})}))
      .when([=](const Match& m) {
        const Index index = index_over(m.root().shape());
        return flatten(index_in(m[x], m.root(), index), m[x].shape()) ==
               flatten(index, m.root().shape());
      })
      .replace([=](const Match& m) { return reshape(m[x], m.root().shape()); });
}

/// An operand that is expanded no further than the other operands reach.
std::optional<std::size_t> needless_expand(const Node& node) {
  for (std::size_t i = 0; i < node.inputs().size(); ++i) {
    const Node* producer = node.input(i)->producer();
    const auto is_full = [&](const Value* other) {
      return other != node.input(i) && other->shape() == node.output()->shape();
    };
    if (producer != nullptr && producer->is("Expand") &&
        std::ranges::any_of(node.inputs(), is_full)) {
      return i;
    }
  }
  return std::nullopt;
}

Rule drop_expand() {
  return Rule(op([](const Op& op) { return op.is_elementwise; }))
      .when([](const Match& m) { return needless_expand(m.root_node()).has_value(); })
      .replace([](const Match& m) {
        std::vector<Term> operands = m.operands();
        Term& expanded = operands[needless_expand(m.root_node()).value_or(0)];
        expanded = expanded.term(expanded.value()->producer()->input());
        return call(m.root_node().op().name, operands, m.root_node().attributes);
      });
}

/// The one position that a Gather reads, if it is known.
std::optional<Size> gathered_position(const Node& gather) {
  const std::optional<std::vector<Size>> indices = sizes_in(gather.input(1));
  if (!indices || indices->size() != 1) return std::nullopt;
  const Size& extent = gather.input(0)->shape()[gather.attributes.integer("axis")];
  const Size& index = indices->front();
  if (!known_at_most(0, index) && !known_at_most(index, -1)) return std::nullopt;
  const Size position = known_at_most(0, index) ? index : index + extent;
  // One that may be out of range leaves a check for the run. One that surely is must not stop the
  // compile.
  const bool is_outside =
      at_most(0, position).is_impossible() || at_most(position + 1, extent).is_impossible();
  return is_outside ? std::nullopt : std::optional(position);
}

Rule gather_to_slice() {
  return Rule(op("Gather"))
      .when([](const Match& m) { return gathered_position(m.root_node()).has_value(); })
      .replace([](const Match& m) {
        const Term row = slice(m.operands()[0], m.root_node().attributes.integer("axis"),
                               gathered_position(m.root_node()).value_or(0), 1);
        return reshape(row, m.root().shape());
      });
}

Rule drop_empty_parts() {
  const auto filled_parts = [](const Match& m) {
    std::vector<Term> parts = m.operands();
    const int64_t axis = m.root_node().attributes.integer("axis");
    std::erase_if(parts, [&](const Term& part) { return part.size(axis) == 0; });
    return parts.empty() ? std::vector{m.operands()[0]} : parts;
  };
  return Rule(op("Concat"))
      .when([=](const Match& m) { return filled_parts(m).size() < m.operands().size(); })
      .replace([=](const Match& m) {
        return concat(filled_parts(m), m.root_node().attributes.integer("axis"));
      });
}

}  // namespace

void add_view_rules(RuleSet& rules) {
  for (const Phase phase : {Phase::Simplify, Phase::Layout}) {
    rules.add(phase, "identity_view", identity_view);
    rules.add(phase, "merge_reshapes", merge_reshapes);
    rules.add(phase, "merge_transposes", merge_transposes);
    rules.add(phase, "merge_transposes", transposes_around_reshape);
  }
  rules.add(Phase::Simplify, "drop_expand", drop_expand);
  rules.add(Phase::Simplify, "gather_to_slice", gather_to_slice);
  rules.add(Phase::Simplify, "drop_empty_parts", drop_empty_parts);
}

}  // namespace tenon
