#include "frontends/onnx/branches.h"

#include <algorithm>
#include <array>

#include "frontends/onnx/compounds.h"
#include "ops/control_flow.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

using Regions = std::array<std::unique_ptr<Region>, 2>;

/// An If whose condition has been read.
struct Choice {
  Size condition;
  std::array<const GraphProto*, 2> branches;
  std::vector<Origin> origins;
};

/// Hands an If from its lifter to the `NodeImporter`, which alone sees the nodes that follow it.
struct RanksDiffer : std::exception {
  explicit RanksDiffer(Choice choice) : choice(std::move(choice)) {}
  Choice choice;
};

/// Exporters leave branches that make no sense for the model's real shapes. If `import` fails, this
/// returns false, and a run that takes that side fails in the same words.
bool try_side(const Scope& scope, Builder& builder, const Choice& choice, int side,
              const std::function<void()>& import) {
  try {
    import();
    return true;
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    if (scope.import().nodes_left < 0) throw;  // the fault is the whole model's
    builder.require({side == 0 ? equals(choice.condition, 0) : non_zero(choice.condition),
                     Message("{}", std::string_view(error.what()))});
    return false;
  }
}

Regions regions_in(Region& outer) {
  return {std::make_unique<Region>(&outer), std::make_unique<Region>(&outer)};
}

/// Whether the two can be one result of an If, and its users would still know the rank.
bool ranks_agree(const Value* yes, const Value* no) {
  const Kind a = kind_of(yes);
  const Kind b = kind_of(no);
  return a.ranks != Kind::Ranks::One || b.ranks != Kind::Ranks::One ||
         a.shape.size() == b.shape.size();
}

/// Makes both branches return the same plain parts, and says what those are the parts of.
std::vector<Kind> return_parts(const Builder& builder, const Regions& regions) {
  const std::vector<Value*>& yes = regions[0]->results();
  const std::vector<Value*>& no = regions[1]->results();
  if (yes.size() != no.size()) fail("the branches have {} and {} results", yes.size(), no.size());
  std::vector<Kind> kinds;
  for (std::size_t i = 0; i < yes.size(); ++i)
    kinds.push_back(common_kind(kind_of(yes[i]), kind_of(no[i])));
  for (const auto& region : regions) {
    Builder inner(builder.graph(), region->yield(), builder.origins());
    set_results(*region, parts_of(terms_of(inner, region->results()), kinds));
  }
  return kinds;
}

Terms insert_if(Builder& builder, const Size& condition, Regions regions) {
  const std::vector<Kind> kinds = return_parts(builder, regions);
  auto made = std::make_unique<Node>(builder.graph().ops().at("If"), std::span<Value*>());
  for (auto& region : regions) made->add_region(std::move(region));
  Shape binds(late_dimension_count(made->region(0), made->region(1)));
  for (Size& symbol : binds) symbol = builder.graph().new_symbol("chosen", {0, INT64_MAX});
  made->attributes = {{"condition", condition}, {"binds", binds}};
  return from_parts(terms_of(builder, builder.insert(std::move(made)).outputs()), kinds);
}

class NodeImporter {
 public:
  NodeImporter(NodeOrder order, const std::vector<Text>& outputs)
      : order_(std::move(order)), outputs_(outputs) {}

  void run(Scope& scope) {
    for (std::size_t position = 0; position < order_.nodes.size();) {
      try {
        scope.import_node(*order_.nodes[position], order_);
        ++position;
      } catch (const RanksDiffer& differ) {
        if (!put_others_first(position)) position = fork(scope, differ.choice, position);
      }
    }
  }

 private:
  /// Moves the nodes that do not depend on the one at `position` ahead of it, so that they stay out
  /// of its branches. Returns whether there were any.
  bool put_others_first(std::size_t position) {
    std::unordered_set<Text> derived;
    std::vector<const NodeProto*> others;
    std::vector<const NodeProto*> users;
    for (const NodeProto* node : std::span(order_.nodes).subspan(position)) {
      const auto is_derived = [&](Text name) { return derived.contains(name); };
      const bool is_user = users.empty() || std::ranges::any_of(names_read_by(*node), is_derived);
      (is_user ? users : others).push_back(node);
      if (is_user) derived.insert(node->outputs.begin(), node->outputs.end());
    }
    std::ranges::copy(concatenated(others, users), &order_.nodes[position]);
    return !others.empty();
  }

  /// Returns the position of the next node to import, as do `enter_branch` and `fork`.
  std::size_t step(Scope& scope, std::size_t position) {
    try {
      scope.import_node(*order_.nodes[position], order_);
      return position + 1;
    } catch (const RanksDiffer& differ) {
      return fork(scope, differ.choice, position);
    }
  }

  /// Imports one branch in place of the If at `position`.
  std::size_t enter_branch(Scope& scope, const GraphProto& branch, std::size_t position) const {
    const NodeProto& node = *order_.nodes[position];
    Builder builder(scope.import().result.graph, scope.region().yield());
    const Terms results = import_subgraph(scope, builder, branch, {});
    if (results.size() < node.outputs.size()) fail("a branch has too few results");
    for (std::size_t i = 0; i < node.outputs.size(); ++i) scope.define(node.outputs[i], results[i]);
    return position + 1;
  }

  /// What the nodes from `begin` up to `end` leave for those after them.
  std::vector<Text> live_names(std::size_t begin, std::size_t end) const {
    std::unordered_set<Text> needed(outputs_.begin(), outputs_.end());
    needed.erase("");  // an output that is left out
    for (const NodeProto* node : std::span(order_.nodes).subspan(end)) {
      for (const Text name : names_read_by(*node)) needed.insert(name);
    }
    std::vector<Text> names;
    for (const NodeProto* node : std::span(order_.nodes).subspan(begin, end - begin)) {
      std::ranges::copy_if(node->outputs, std::back_inserter(names),
                           [&](Text name) { return needed.contains(name); });
    }
    return names;
  }

  /// Whether the nodes from `begin` up to `end`, imported on both sides, can be the end of the If.
  bool can_join(std::array<Scope, 2>& sides, std::size_t begin, std::size_t end) const {
    for (const Text name : live_names(begin, end)) {
      const Value& yes = *sides[0].lookup(name);
      const Value& no = *sides[1].lookup(name);
      // A listed sequence is cheaper to finish with inside the branches than to pack.
      if (!is_compound(&yes) && !is_compound(&no) && yes.rank() == no.rank()) continue;
      if (end < order_.nodes.size()) return false;
      if (is_compound(&yes) || is_compound(&no)) continue;
      fail("{}: its branches make the output {} {} or {}, and a rank must be fixed",
           origin_of(*order_.nodes[begin]).str(), quote(name), yes.type.str(), no.type.str());
    }
    return true;
  }

  /// Makes one If of the one at `start` and of as many later nodes as it takes for the ranks to
  /// agree.
  std::size_t fork(Scope& scope, const Choice& choice, std::size_t start) {
    Builder builder(scope.import().result.graph, scope.region().yield(), choice.origins);
    Regions regions = regions_in(scope.region());
    const GraphProto nothing;
    std::array sides{Scope(scope, nothing, *regions[0]), Scope(scope, nothing, *regions[1])};
    std::array next{start, start};
    // One side may get ahead, by way of another such If.
    while (next[0] == start || next[0] != next[1] || !can_join(sides, start, next[0])) {
      const int side = next[0] <= next[1] ? 0 : 1;
      std::size_t& position = next.at(side);
      const auto advance = [&] {
        position = position == start
                       ? enter_branch(sides.at(side), *choice.branches.at(side), start)
                       : step(sides.at(side), position);
      };
      if (!try_side(scope, builder, choice, side, advance)) {
        return enter_branch(scope, *choice.branches.at(1 - side), start);
      }
    }

    const std::vector<Text> names = live_names(start, next[0]);
    for (std::size_t i = 0; i < names.size(); ++i) {
      for (Scope& side : sides) side.region().yield().set_input(i, side.lookup(names[i]));
    }
    const Terms results = insert_if(builder, choice.condition, std::move(regions));
    for (std::size_t i = 0; i < names.size(); ++i) scope.define(names[i], results[i]);
    return next[0];
  }

  NodeOrder order_;
  const std::vector<Text>& outputs_;
};

}  // namespace

Terms import_subgraph(Scope& scope, Builder& builder, const GraphProto& graph, const Terms& inputs,
                      const std::optional<Size>& iteration) {
  if (graph.inputs.size() != inputs.size()) {
    fail("the subgraph takes {} inputs, not {}", graph.inputs.size(), inputs.size());
  }
  Scope inner(scope, graph, builder.region(), iteration);
  for (std::size_t i = 0; i < inputs.size(); ++i) inner.define(graph.inputs[i].name, inputs[i]);
  return terms_of(builder, inner.run(output_names(graph)));
}

Terms lift_if(Call& node) {
  Builder& builder = node.builder();
  const Choice choice{node.size(cast(node.input(), DType::Bool)),
                      {&node.graph("then_branch"), &node.graph("else_branch")},
                      builder.origins()};
  const auto import = [&](Builder& into, int side) {
    return import_subgraph(node.scope(), into, *choice.branches.at(side), {});
  };
  if (choice.condition.is_constant()) return import(builder, choice.condition == 0 ? 1 : 0);

  Regions regions = regions_in(builder.region());
  for (const int side : {0, 1}) {
    Builder inner(builder.graph(), regions.at(side)->yield(), builder.origins());
    if (!try_side(node.scope(), builder, choice, side,
                  [&] { set_results(inner.region(), import(inner, side)); })) {
      return import(builder, 1 - side);
    }
  }
  const std::vector<Value*>& yes = regions[0]->results();
  const std::vector<Value*>& no = regions[1]->results();
  if (yes.size() == no.size() && !std::ranges::equal(yes, no, ranks_agree)) {
    throw RanksDiffer(choice);
  }
  return insert_if(builder, choice.condition, std::move(regions));
}

void import_nodes(Scope& scope, NodeOrder order, const std::vector<Text>& outputs) {
  NodeImporter(std::move(order), outputs).run(scope);
}

}  // namespace tenon::onnx
