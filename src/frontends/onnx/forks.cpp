#include "frontends/onnx/forks.h"

#include <algorithm>

#include "frontends/onnx/branches.h"

namespace tenon::onnx {
namespace {

using Answers = std::vector<bool>;

class NodeImporter {
 public:
  NodeImporter(NodeOrder order, const std::vector<Text>& outputs)
      : order_(std::move(order)), outputs_(outputs) {}

  void run(Scope& scope) {
    for (std::size_t position = 0; position < order_.nodes.size();) {
      try {
        scope.import_node(*order_.nodes[position], order_, {});
        ++position;
      } catch (const Undecided& question) {
        if (!put_others_first(position)) position = fork(scope, question, position, {});
      }
    }
  }

 private:
  /// Moves the nodes that do not depend on the one at `position` ahead of it, so that they stay out
  /// of its branches. Returns whether there were any. A node gives way only once, or two that both
  /// fork would do so for ever.
  bool put_others_first(std::size_t position) {
    if (!have_given_way_.insert(order_.nodes[position]).second) return false;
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

  /// Returns the position of the next node to import, as does `fork`.
  std::size_t step(Scope& scope, std::size_t position, const Answers& answers) {
    try {
      scope.import_node(*order_.nodes[position], order_, answers);
      return position + 1;
    } catch (const Undecided& question) {
      return fork(scope, question, position, answers);
    }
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
    // A listed sequence is cheaper to finish with inside the branches than to pack.
    const auto agrees = [&](Text name) {
      const Value* yes = sides[0].lookup(name);
      const Value* no = sides[1].lookup(name);
      return !is_compound(yes) && !is_compound(no) && yes->rank() == no->rank();
    };
    return end == order_.nodes.size() || std::ranges::all_of(live_names(begin, end), agrees);
  }

  /// Makes one If of the node at `start` and of as many later ones as it takes for the ranks to
  /// agree. `earlier` are the answers that led to the question.
  std::size_t fork(Scope& scope, const Undecided& question, std::size_t start,
                   const Answers& earlier) {
    Import& import = scope.import();
    if (import.short_loops > 0) throw BetterUnrolled();
    const auto answers_on = [&](int side) {
      Answers answers = earlier;
      answers.push_back(side == 0);
      return answers;
    };
    Builder builder(import.result.graph, scope.region().yield(), question.origins);
    Branches branches(builder, question.condition);
    const GraphProto nothing;
    std::array sides{Scope(scope, nothing, branches.region(0)),
                     Scope(scope, nothing, branches.region(1))};
    std::array next{start, start};
    // One side may get ahead, by way of another fork.
    while (next[0] == start || next[0] != next[1] || !can_join(sides, start, next[0])) {
      const int side = next[0] <= next[1] ? 0 : 1;
      std::size_t& position = next.at(side);
      const auto advance = [&] {
        const Inside inside(import.forks);
        position = step(sides.at(side), position, position == start ? answers_on(side) : Answers());
      };
      if (!branches.try_side(import, side, advance))
        return step(scope, start, answers_on(1 - side));
    }

    const std::vector<Text> names = live_names(start, next[0]);
    for (std::size_t i = 0; i < names.size(); ++i) {
      for (Scope& side : sides) side.region().yield().set_input(i, side.lookup(names[i]));
    }
    const Terms results = std::move(branches).finish();
    for (std::size_t i = 0; i < names.size(); ++i) scope.define(names[i], results[i]);
    return next[0];
  }

  NodeOrder order_;
  const std::vector<Text>& outputs_;
  std::unordered_set<const NodeProto*> have_given_way_;
};

}  // namespace

void import_nodes(Scope& scope, NodeOrder order, const std::vector<Text>& outputs) {
  NodeImporter(std::move(order), outputs).run(scope);
}

}  // namespace tenon::onnx
