// Where only one slice of a value is ever read, as with a class token or the last position of a
// prompt, compute only that slice. Users come before their producers, so each slice moves up until
// it meets an operator that mixes its axis, or a value that something reads whole.
#include <algorithm>

#include "ir/editing.h"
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
  if (!node.is("Slice")) return std::nullopt;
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

/// Builds the part of a node's result that `cut` names, from parts of its inputs.
class Narrowing {
 public:
  Narrowing(Builder& builder, const Node& node, Cut cut)
      : node_(node), cut_(std::move(cut)), from_back_(cut_.axis - node.output()->rank()) {
    for (Value* input : node.inputs()) operands_.emplace_back(builder, input);
  }

  std::optional<Term> run() {
    const Attribute* axes = node_.attributes.find("axes");
    const bool keeps_rows =
        axes != nullptr && std::ranges::count(std::get<Shape>(*axes), Size(cut_.axis)) == 0 &&
        (node_.op().form == Form::Element || node_.op().form == Form::Decomposed);
    if (node_.op().is_elementwise || keeps_rows)
      return cut_operands(iota(0, std::ssize(operands_)));
    if (node_.is("MatMul") && from_back_ == -2) return cut_operands({0});
    if (node_.is("MatMul") && from_back_ == -1 && cuts_weight()) return cut_operands({1});
    if (node_.is("Attention") && from_back_ == -2) {
      attributes_.set("causal_offset", attributes_.size("causal_offset") + cut_.start);
      return cut_operands(concatenated({0}, iota(3, std::ssize(operands_))));
    }
    // A Slice that is itself a cut must stay on top, to move on in its turn.
    const bool is_passable = node_.op().result_index || (node_.is("Slice") && !cut_made_by(node_));
    return is_passable ? cut_view() : std::nullopt;
  }

 private:
  /// Whether the columns that are cut from the right operand can still be packed ahead of time.
  bool cuts_weight() const {
    return cut_.is_constant() && constant_in(viewed_source(operands_[1])) != nullptr;
  }

  std::optional<Term> cut_operands(const Ints& which) {
    const Size& extent = node_.output()->shape()[cut_.axis];
    if (extent == 1) return std::nullopt;  // every operand would pass for a broadcast one
    const auto size_of = [&](int64_t i) {
      return operands_[i].rank() < -from_back_ ? 1 : operands_[i].size(from_back_);
    };
    if (!std::ranges::all_of(which,
                             [&](int64_t i) { return size_of(i) == 1 || size_of(i) == extent; }))
      return std::nullopt;
    for (const int64_t i : which) {
      if (size_of(i) != 1) operands_[i] = slice(operands_[i], from_back_, cut_.start, cut_.count);
    }
    return call(node_.op().name, operands_, attributes_);
  }

  /// Through a view that leaves the axis whole.
  std::optional<Term> cut_view() {
    Shape shape = node_.output()->shape();
    const Index index = index_over(shape);
    const Index source = node_.op().source_index(node_, index);
    const int64_t axis = std::ranges::find(source, index[cut_.axis]) - source.begin();
    const auto depends = [&](const Size& position) {
      return (position.axes() & index[cut_.axis].axes()) != 0;
    };
    if (axis == std::ssize(source) || std::ranges::count_if(source, depends) != 1 ||
        operands_[0].size(axis) != shape[cut_.axis]) {
      return std::nullopt;
    }
    shape[cut_.axis] = cut_.count;
    if (attributes_.find("shape") != nullptr) attributes_.set("shape", shape);
    return call(node_.op().name, {slice(operands_[0], axis, cut_.start, cut_.count)}, attributes_);
  }

  const Node& node_;
  Cut cut_;
  int64_t from_back_;
  std::vector<Term> operands_;
  Attributes attributes_ = node_.attributes;
};

}  // namespace

void skip_unused_work(Graph& graph) {
  for (Region* region : all_regions(graph.body())) {
    const std::vector<Node*> nodes = region->nodes();
    // A cut may name symbols that are bound later than the node, so it stops at whatever binds one.
    std::set<const Node*> readers;
    for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
      Node& node = **next;
      if (!node.binds().empty()) std::erase_if(readers, std::not_fn(is_constant_cut));
      if (node.is("Slice")) readers.insert(&node);
      if (node.output_count() != 1 || node.output()->uses().empty() || !is_pure(node)) continue;
      const std::vector<Use> uses = node.output()->uses();
      const std::optional<Cut> cut = cut_made_by(*uses[0].user);
      const auto agrees = [&](const Use& use) {
        return readers.contains(use.user) && cut_made_by(*use.user) == cut;
      };
      if (!cut || !std::ranges::all_of(uses, agrees)) continue;

      Builder builder(graph, node, node.origins);
      const std::optional<Term> narrow = Narrowing(builder, node, *cut).run();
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
