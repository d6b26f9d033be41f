// Where only one slice of a value is ever read, as with a class token or the last position of a
// prompt, compute only that slice. Users come before their producers, so each slice moves up until
// it meets an operator that mixes its axis, or a value that something reads whole.
#include <algorithm>

#include "ir/axis_flow.h"
#include "ir/editing.h"
#include "ir/stored.h"
#include "passes/passes.h"
#include "tenon/ops/term.h"

namespace tenon {
namespace {

struct Cut {
  int64_t axis;
  Size start;
  Size count;

  bool is_constant() const { return start.is_constant() && count.is_constant(); }
  bool operator==(const Cut&) const = default;
};

std::optional<Cut> cut_made_by(const Node& node) {
  if (node.op().role != Role::Slice) return std::nullopt;
  const Shape& whole = node.input()->shape();
  const Shape& shape = node.output()->shape();
  const int64_t axis = std::ranges::mismatch(whole, shape).in1 - whole.begin();
  if (axis == std::ssize(whole) || part(whole, axis + 1) != part(shape, axis + 1) ||
      node.attributes.sizes("steps") != Shape(whole.size(), 1)) {
    return std::nullopt;
  }
  return Cut{axis, node.attributes.sizes("starts")[axis], shape[axis]};
}

bool is_constant_cut(const Node* node) {
  const std::optional<Cut> cut = cut_made_by(*node);
  return cut && cut->is_constant();
}

/// A tuned kernel is narrowed by rows. Its other axes may run through a weight, which it packs
/// ahead of time, so columns are cut only where the part is itself a constant.
bool suits_kernel(const Node& node, const Cut& cut) {
  const int64_t from_back = cut.axis - node.output()->rank();
  if (from_back == -2) return true;
  return from_back == -1 && node.op().role == Role::MatrixProduct && cut.is_constant() &&
         is_stored(viewed_source(node.input(1)));
}

/// Whether the cut should move above the node, if its axis passes.
bool is_worth_narrowing(const Node& node, const Cut& cut) {
  const Op& op = node.op();
  switch (op.form) {
    case Form::Element:
    case Form::Decomposed:
    case Form::Host: return !op.checks_indices;
    case Form::Family: return suits_kernel(node, cut);
    // A slice that is itself a cut must stay on top, to move on in its turn.
    case Form::View: return !op.repeats_elements && !cut_made_by(node);
    // The rest work in place where they can, and a slice among their operands would need a copy.
    default: return false;
  }
}

/// Builds the part of a node's result that `cut` names, from parts of its operands.
std::optional<Term> narrowed(Builder& builder, const Node& node, const Cut& cut) {
  if (!is_worth_narrowing(node, cut)) return std::nullopt;
  const std::optional<Passage> passage = follow_axis(node, cut.axis);
  if (!passage) return std::nullopt;
  std::vector<Term> operands;
  for (std::size_t i = 0; i < node.inputs().size(); ++i) {
    const Term whole(builder, node.input(i));
    const std::optional<int64_t>& axis = passage->operand_axes[i];
    operands.push_back(axis ? slice(whole, *axis, cut.start, cut.count) : whole);
  }
  Attributes attributes = attributes_for_part(node, cut.axis, cut.count);
  if (const std::string& offset = passage->offset_attribute; !offset.empty())
    attributes.set(offset, attributes.size(offset) + cut.start);
  return call(node.op().name, operands, attributes);
}

}  // namespace

void skip_unused_work(IrGraph& graph) {
  for (Region* region : all_regions(graph.body())) {
    const std::vector<Node*> nodes = region->nodes();
    // A cut may name symbols that are bound later than the node, so it stops at whatever binds one.
    std::set<const Node*> readers;
    for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
      Node& node = **next;
      if (!node.binds().empty()) std::erase_if(readers, std::not_fn(is_constant_cut));
      if (node.op().role == Role::Slice) readers.insert(&node);
      if (node.output_count() != 1 || node.output()->uses().empty() || !is_pure(node)) continue;
      const std::vector<Use> uses = node.output()->uses();
      const std::optional<Cut> cut = cut_made_by(*uses[0].user);
      const auto agrees = [&](const Use& use) {
        return readers.contains(use.user) && cut_made_by(*use.user) == cut;
      };
      if (!cut || !std::ranges::all_of(uses, agrees)) continue;

      Builder builder(graph, node, node.origins);
      const std::optional<Term> narrow = narrowed(builder, node, *cut);
      if (!narrow) continue;
      Value* result = reshape(*narrow, uses[0].user->output()->shape());
      for (const Use& use : uses) {
        use.user->output()->replace_uses_with(result);
        readers.erase(use.user);
        region->erase(*use.user);
      }
      readers.insert(builder.created().begin(), builder.created().end());
      readers.erase(&node);
      region->erase(node);
    }
  }
}

}  // namespace tenon
