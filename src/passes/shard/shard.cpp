// Tensor parallelism. A product with a weight is split by rows if its other operand can be computed
// in pieces from products that are split by columns; an AllReduce then sums the ranks' results.
// That one rule finds both halves of a transformer layer, and the Reshapes between them make the
// attention's pieces whole heads. Every choice is made on the whole graph, so all ranks make the
// same, and issue the same collectives in the same order.
#include <algorithm>
#include <numeric>

#include "ir/editing.h"
#include "ops/collectives.h"
#include "passes/passes.h"
#include "passes/shard/pieces.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

using Gain = Prospect::Gain;

/// Outside a pair, a weight costs a collective of its own. It is worth one at this many elements,
/// or at this share of all weights. Looking rows up is cheap, so a table must be larger.
constexpr double large_matrix = 1 << 18;
constexpr double large_table = 1 << 20;
constexpr double large_share = 0.05;

bool multiplies_by_weight(const Node& node) {
  return node.op().role == Role::MatrixProduct && is_constant_expression(node.input(1)) &&
         !is_constant_expression(node.input(0));
}

bool looks_up_rows(const Node& node) {
  return node.op().role == Role::Lookup && node.attributes.integer("axis") == 0 &&
         node.input()->rank() > 1 && numeric.contains(node.input()->dtype()) &&
         is_constant_expression(node.input(0)) && !is_constant_expression(node.input(1));
}

/// Whether the node at most moves its operands on their way to being returned.
bool only_returns(const Node& node) {
  const Form form = node.op().form;
  if (form != Form::View && form != Form::Gathering && node.op().role != Role::Cast)
    return form == Form::Yield;
  return std::ranges::all_of(node.output()->uses(),
                             [](const Use& use) { return only_returns(*use.user); });
}

/// The -1 of a Reshape may be a formula that no cut can pass. In front of a weight, a check already
/// holds it to the weight's number of rows.
void settle_depths(IrGraph& graph) {
  for (Node* node : all_nodes(graph.body())) {
    if (!multiplies_by_weight(*node)) continue;
    const Node* view = node->input()->producer();
    Shape shape = node->input()->shape();
    if (view == nullptr || view->op().role != Role::Reshape || shape.back().is_constant()) continue;
    shape.back() = node->input(1)->shape().end()[-2];
    Builder builder(graph, *node, view->origins);
    node->set_input(0, reshape({builder, view->input()}, shape));
  }
}

std::set<const Value*> states_of(const IrGraph& graph) {
  const std::vector<Value*> parameters = graph.body().parameters();
  std::set<const Value*> states;
  for (const GraphOutput& output : graph.outputs) {
    if (output.kind == GraphOutput::Kind::State) states.insert(parameters[output.input]);
  }
  return states;
}

/// A copy of `count` positions along an axis, from `first` on.
Tensor slice_of(const Tensor& whole, int64_t axis, int64_t first, int64_t count) {
  const Ints& shape = whole.shape();
  TensorView view = whole.view();
  view.strides.clear();
  for (int64_t i = 0; i < std::ssize(shape); ++i)
    view.strides.push_back(byte_count(whole.dtype(), part(shape, i + 1)));
  view.shape[axis] = count;
  if (whole.size() != 0) view.data = whole.data() + first * view.strides[axis];
  return Tensor::copy_of(view);
}

class Sharder {
 public:
  Sharder(IrGraph& graph, int rank, int ranks, LoneProducts lone)
      : graph_(graph),
        ranks_(ranks),
        lone_(lone),
        pieces_(rank, ranks, states_of(graph)),
        nodes_(all_nodes(graph.body())) {
    for (const Node* node : nodes_) {
      if (node->op().form == Form::Constant) all_weights_ += node->output()->type.count().typical();
    }
  }

  void run() {
    for (Node* node : nodes_) {
      if (node->op().is_random && node->op().form == Form::Host) share_random_numbers(*node);
      if (multiplies_by_weight(*node) && ends_pair(*node)) split_rows(*node);
    }
    const std::vector<std::pair<Value*, Split>> states = split_next_states();
    // Backwards, so that a node is judged once it is known whether anything needs it whole.
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      if (!is_dead(**node) && (*node)->output_count() == 1) split_rest(**node);
      if (is_dead(**node)) (*node)->parent()->erase(**node);
    }
    for (const auto& [state, split] : states) split_state(*state, split);
  }

 private:
  Builder builder_at(Node& node) { return {graph_, node, node.origins}; }

  static void replace(Node& node, Value* value) {
    value->name = node.output()->name;
    node.output()->replace_uses_with(value);
  }

  bool is_large(const Value* weight, double enough) const {
    return weight->type.count().typical() >= std::min(enough, large_share * all_weights_);
  }

  /// Each rank would draw other numbers.
  void share_random_numbers(Node& node) {
    const std::vector<Use> uses = node.output()->uses();
    Builder builder = builder_at(node);
    Value* shared = broadcast_from({builder, node.output()}, 0);
    node.parent()->move(node, *shared->producer());
    for (const Use& use : uses) use.user->set_input(use.operand, shared);
  }

  /// Whether the left operand comes from products whose results nothing else has to read whole.
  bool ends_pair(const Node& product) {
    const std::optional<Cut> depth = Cut::across(product.input(), -1);
    if (!depth) return false;
    const std::set<Value*> divided = pieces_.divided_values(product.input(), *depth);
    const auto is_inside = [&](const Use& use) {
      const Node& user = *use.user;
      return &user == &product || only_returns(user) ||
             (user.output_count() == 1 && divided.contains(user.output()));
    };
    return !divided.empty() && std::ranges::all_of(divided, [&](const Value* value) {
      return std::ranges::all_of(value->uses(), is_inside);
    });
  }

  void split_rows(Node& product) {
    const std::optional<Cut> columns = Cut::across(product.input(0), -1);
    const std::optional<Cut> rows = Cut::across(product.input(1), -2);
    if (!columns || !rows) return;
    const int64_t units = std::gcd(pieces_.explore(product.input(0), *columns).units,
                                   pieces_.explore(product.input(1), *rows).units);
    if (units < ranks_) return;
    // The partial sums are not rounded to a narrow type.
    const DType dtype = product.output()->dtype();
    Builder builder = builder_at(product);
    const Term left =
        cast(pieces_.piece({builder, product.input(0)}, {*columns, units}), arithmetic_type(dtype));
    const Term right =
        cast(pieces_.piece({builder, product.input(1)}, {*rows, units}), arithmetic_type(dtype));
    replace(product, cast(all_reduce(matmul(left, right)), dtype));
  }

  /// The finest split of all of one axis, if that saves something and gives each rank a piece.
  std::optional<Split> split_across(Value* value, int64_t axis) {
    const std::optional<Cut> cut = Cut::across(value, axis);
    if (!cut) return std::nullopt;
    const auto [gain, units] = pieces_.explore(value, *cut);
    return gain == Gain::None || units < ranks_ ? std::nullopt : std::optional(Split{*cut, units});
  }

  /// For a node whose result is still needed whole.
  void split_rest(Node& node) {
    for (const auto& [split, piece] : pieces_.made_of(node.output())) {
      if (split.cut.is_complete() &&
          pieces_.explore(node.output(), split.cut).gain == Gain::Product)
        return gather(node, split);
    }
    if (multiplies_by_weight(node) &&
        is_large(node.input(1), lone_ == LoneProducts::All ? 0 : large_matrix)) {
      const std::optional<Split> columns = split_across(node.output(), -1);
      columns ? gather(node, *columns) : split_rows(node);
    } else if (looks_up_rows(node) && is_large(node.input(), large_table)) {
      split_table(node);
    }
  }

  void gather(Node& node, const Split& split) {
    Builder builder = builder_at(node);
    replace(node, pieces_.gather(pieces_.piece({builder, node.output()}, split), split,
                                 node.output()->shape()));
  }

  void split_table(Node& lookup) {
    const std::optional<Split> rows = split_across(lookup.input(), 0);
    if (!rows) return;
    Builder builder = builder_at(lookup);
    const Term table = pieces_.piece({builder, lookup.input()}, *rows);
    replace(lookup, all_reduce(gather_rows(table, table.term(lookup.input(1)), pieces_.start(*rows),
                                           rows->cut.period)));
  }

  /// State that is read in pieces is kept in pieces, if its next value is made of the same ones.
  std::vector<std::pair<Value*, Split>> split_next_states() {
    const std::vector<Value*> parameters = graph_.body().parameters();
    std::vector<std::pair<Value*, Split>> states;
    Builder builder(graph_);
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      if (graph_.outputs[i].kind != GraphOutput::Kind::State) continue;
      Value* state = parameters[graph_.outputs[i].input];
      Value* next = graph_.body().results()[i];
      if (pieces_.made_of(state).empty()) continue;
      const Split split = pieces_.made_of(state)[0].first;
      if (Cut::across(state, split.cut.axis) != split.cut) continue;
      const auto [gain, units] = pieces_.explore(next, split.cut);
      if (gain != Gain::Product || units % split.units != 0) continue;
      if (std::optional<Tensor>& initial = graph_.inputs[graph_.outputs[i].input].fallback) {
        if (initial->shape()[split.cut.axis] != split.cut.period) continue;
        initial = slice_of(*initial, split.cut.axis, pieces_.start(split),
                           pieces_.length(state->shape(), split).constant());
      }
      graph_.body().yield().set_input(i, pieces_.piece({builder, next}, split));
      states.emplace_back(state, split);
    }
    return states;
  }

  /// The gathering is dead code unless something still reads the state whole.
  void split_state(Value& state, const Split& split) {
    const std::vector<Use> uses = state.uses();
    const Shape shape = state.shape();
    state.type.shape[split.cut.axis] = pieces_.length(shape, split);
    Builder builder(graph_, *graph_.body().nodes().front(), {{state.name, "state"}});
    Value* whole = pieces_.gather({builder, &state}, split, shape);
    for (const Use& use : uses) use.user->set_input(use.operand, whole);
    for (const auto& [own, piece] : pieces_.made_of(&state)) {
      if (own == split) piece->replace_uses_with(&state);
    }
  }

  IrGraph& graph_;
  int ranks_;
  LoneProducts lone_;
  Pieces pieces_;
  std::vector<Node*> nodes_;  // those of the whole graph, without the pieces
  double all_weights_ = 0;
};

}  // namespace

std::set<std::string> shard(IrGraph& graph, int rank, int ranks, LoneProducts lone) {
  if (ranks == 1) return {};
  settle_depths(graph);
  remove_dead_code(graph);
  const std::vector<Value*> parameters = graph.body().parameters();
  std::map<int, Shape> whole_shapes;
  for (const GraphOutput& output : graph.outputs) {
    if (output.kind == GraphOutput::Kind::State)
      whole_shapes[output.input] = parameters[output.input]->shape();
  }
  Sharder(graph, rank, ranks, lone).run();
  remove_dead_code(graph);

  std::set<std::string> replicated;
  for (const auto& [input, shape] : whole_shapes) {
    if (parameters[input]->shape() == shape) replicated.insert(graph.inputs[input].name);
  }
  return replicated;
}

}  // namespace tenon
