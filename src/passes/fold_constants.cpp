// Constant folding. There is no interpreter: the nodes to fold are copied into a graph of their
// own, whose inputs are the constants, and that graph is compiled and run.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/editing.h"
#include "ir/stored.h"
#include "passes/passes.h"
#include "passes/recipes.h"
#include "support/error.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

/// A result may be this many times its sources, which lets f16 widen to f32 and keeps 8-bit weights
/// small, or else this many bytes.
constexpr double max_growth = 2;
constexpr double small_bytes = 16 * 1024;
/// A value on the way to a result may grow this much, as bytes do that are summed in 32 bits.
constexpr double max_passing_growth = 8;
/// A table that is slow to compute, such as a filter of sines, is stored up to this size.
constexpr double table_bytes = 16 << 20;
constexpr double weight_bytes = 1 << 20;
constexpr double batch_bytes = 128 << 20;
/// All results together may take `max_passing_growth` times the graph's constants, and this much.
constexpr double spare_bytes = 256 << 20;

/// A mask is no weight that was kept small on purpose, so it counts as the floats that it will
/// select.
double bytes_in(const Value* value) {
  return value->type.bytes().typical() * (value->dtype() == DType::Bool ? sizeof(float) : 1);
}

bool can_fold(const Node& node) {
  // An operand that is packed for the target may not suit the machine that compiles.
  return node.op().family.empty() && !node.op().is_unpacking && node.output_count() > 0 &&
         is_pure(node) && is_static(node);
}

/// Shows what an element is computed with, and not from what.
class Blind final : public ElementSource {
 public:
  Expr read(const Value& value, const Index& /*index*/) override {
    return Expr::opaque(value.dtype());
  }
  Expr load(const Value& value, const std::vector<Expr>& /*index*/,
            const Expr& /*guard*/) override {
    return Expr::opaque(value.dtype());
  }
  Expr checked(const Node& /*node*/, const Expr& index, const Size& /*extent*/) override {
    return index;
  }
  Index new_axes(const Shape& extents, const Index& /*index*/) override {
    return index_over(extents);
  }
};

bool calls_a_slow_function(const Node& node) {
  if (!node.op().is_elementwise) return false;
  Blind source;
  const Expr element = node.op().element({node, index_over(node.output()->shape()), source});
  bool calls = false;
  for_each_node({&element, 1}, [&](const Expr& expr) {
    calls = calls || (expr->kind == ExprKind::Call && !is_native(expr->function));
  });
  return calls;
}

double constant_bytes(const std::vector<Node*>& nodes) {
  double bytes = 0;
  for (const Node* node : nodes)
    bytes += node->op().form == Form::Constant ? bytes_in(node->output()) : 0;
  return bytes;
}

/// Copies the nodes behind some values into a new graph.
class Extraction {
 public:
  explicit Extraction(const Registry& ops) : graph_(ops) {}

  /// Returns false if `root` depends on more than constants.
  bool add(Value* root) {
    for (std::vector<Value*> pending{root}; !pending.empty();) {
      Value* value = pending.back();
      const Node* node = value->producer();
      if (copies_.contains(value)) {
        pending.pop_back();
        continue;
      }
      if (node == nullptr || !can_fold(*node) || is_replaceable(value)) return false;
      const std::size_t before = pending.size();
      std::ranges::copy_if(node->inputs(), std::back_inserter(pending),
                           [&](Value* input) { return !copies_.contains(input); });
      if (pending.size() == before) copy(*node);
    }
    graph_.add_output(std::to_string(graph_.outputs.size()), copies_.at(root));
    result_bytes_ += bytes_in(root);
    return true;
  }

  /// Of the constants that are read, and of the results.
  double bytes() const { return read_bytes_ + result_bytes_; }

  /// Whether running it takes no more memory than its constants justify.
  bool is_affordable() const {
    double made = 0;
    for (const Node* node : graph_.body().nodes()) {
      for (const Value* output : node->outputs())
        made += node->op().form == Form::View ? 0 : bytes_in(output);
    }
    return bytes() + made <= spare_bytes + max_passing_growth * max_passing_growth * read_bytes_;
  }

  std::vector<Tensor> run(const Evaluator& evaluate) && {
    return evaluate(std::move(graph_), inputs_);
  }

 private:
  void copy(const Node& node) {
    const Tensor* tensor = constant_in(node.output());
    if (tensor != nullptr && tensor->size() != 1) {
      copies_[node.output()] = graph_.add_input(std::to_string(inputs_.size()), type_of(*tensor));
      inputs_.push_back(*tensor);
      read_bytes_ += bytes_in(node.output());
      return;
    }
    std::vector<Value*> inputs;
    for (const Value* input : node.inputs()) inputs.push_back(copies_.at(input));
    Builder builder(graph_, graph_.body().yield(), node.origins);
    const Node& made = builder.node(node.op().name, inputs, node.attributes);
    for (std::size_t i = 0; i < node.output_count(); ++i) copies_[node.output(i)] = made.output(i);
  }

  IrGraph graph_;
  std::vector<Tensor> inputs_;
  double read_bytes_ = 0;
  double result_bytes_ = 0;
  std::unordered_map<const Value*, Value*> copies_;
};

struct Foldable {
  double source_bytes;  // of the constants behind it
  /// Whether its results may be stored. If not, it folds only on the way to some that may.
  bool is_modest;
};

std::unordered_map<const Node*, Foldable> foldable_nodes(const std::vector<Node*>& nodes,
                                                         double all_constants, double free_bytes) {
  std::unordered_map<const Node*, Foldable> foldable;
  for (const Node* node : nodes) {
    const auto folds = [&](const Value* input) { return foldable.contains(input->producer()); };
    if (!std::ranges::all_of(node->inputs(), folds) || !can_fold(*node)) continue;
    double sources = node->op().form == Form::Constant ? bytes_in(node->output()) : 0;
    bool from_modest = true;
    double most_sources = all_constants;  // or a value that is read twice would double at each step
    for (const Value* input : node->inputs()) {
      const Foldable& producer = foldable.at(input->producer());
      sources += std::min(producer.source_bytes, bytes_in(input));
      most_sources = std::max(most_sources, producer.source_bytes);
      from_modest = from_modest && producer.is_modest;
    }
    sources = std::min(sources, most_sources);
    double largest = 0;
    for (const Value* output : node->outputs()) largest = std::max(largest, bytes_in(output));
    // Codes that were unpacked on the way take about their old room again, and perhaps padding.
    if (node->op().is_packing &&
        (from_modest || (largest < bytes_in(node->input()) && largest <= max_growth * sources))) {
      sources = largest;
    }
    const bool is_table = largest <= table_bytes && calls_a_slow_function(*node);
    if (is_table) sources = std::max(sources, largest);
    if (largest <= std::max(max_passing_growth * sources, table_bytes)) {
      foldable[node] = {sources,
                        largest <= std::max((from_modest ? max_growth : 1) * sources, free_bytes)};
    }
  }
  return foldable;
}

/// Whether the value is a large constant in another order or packing, or a weight that is only
/// cast. A product can read that as it is stored.
bool is_large_view(Value* value) {
  const Node& source = *viewed_source(value)->producer();
  if (source.op().role == Role::Cast)
    return bytes_in(value) > weight_bytes && is_stored(viewed_source(source.input()));
  return bytes_in(value) > small_bytes &&
         (source.op().form == Form::Constant || source.op().is_packing);
}

/// A fault in a branch or a loop's body is an error only in a run that gets there, so such a value
/// is left for the run to compute.
void fold(IrGraph& graph, std::span<Value* const> values, Extraction extraction,
          const Evaluator& evaluate) {
  std::vector<Tensor> results;
  try {
    results = std::move(extraction).run(evaluate);
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {
    if (values.size() == 1 && values[0]->region() == &graph.body()) throw;
    if (values.size() == 1) return;
    for (const auto half : {values.first(values.size() / 2), values.subspan(values.size() / 2)}) {
      Extraction smaller(graph.ops());
      for (Value* value : half) smaller.add(value);
      fold(graph, half, std::move(smaller), evaluate);
    }
    return;
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    Node& producer = *values[i]->producer();
    values[i]->replace_uses_with(Builder(graph, producer).constant(results[i]));
    erase_if_dead(producer);
  }
}

/// Folds one batch from the start of `values`, and returns the rest. Each of them has a user that
/// stays, so none dies before its turn.
std::span<Value* const> fold_batch(IrGraph& graph, std::span<Value* const> values,
                                   const Evaluator& evaluate) {
  Extraction extraction(graph.ops());
  std::size_t count = 0;
  while (count < values.size() && extraction.bytes() < batch_bytes) extraction.add(values[count++]);
  fold(graph, values.first(count), std::move(extraction), evaluate);
  return values.subspan(count);
}

/// Takes those that depend on a Replaceable out of `values`.
void hoist(IrGraph& graph, std::vector<Value*>& values, Recipes& recipes) {
  std::unordered_set<const Node*> dependent;
  const auto depends = [&](const Value* value) {
    return is_replaceable(value) || dependent.contains(value->producer());
  };
  for (const Node* node : all_nodes(graph.body())) {
    if (std::ranges::any_of(node->inputs(), depends)) dependent.insert(node);
  }
  const auto hoisted = std::ranges::stable_partition(values, std::not_fn(depends));
  for (Value* value : hoisted) recipes.hoist(graph, value);
  values.erase(hoisted.begin(), hoisted.end());
}

}  // namespace

void fold_constants(IrGraph& graph, const Evaluator& evaluate, LargeViews views, Recipes* recipes) {
  const std::vector<Node*> nodes = all_nodes(graph.body());
  const double all_constants = constant_bytes(nodes);
  // The first fold leaves even small quantised weights as they are, for the rules to find.
  auto foldable = foldable_nodes(nodes, all_constants,
                                 views == LargeViews::Keep ? small_bytes / 16 : small_bytes);
  const auto stays = [&](const Use& use) { return !foldable.contains(use.user); };

  std::vector<Value*> frontier;
  double room = spare_bytes + max_passing_growth * all_constants;
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
    const Node* node = *next;
    if (!foldable.contains(node) || node->op().form == Form::Constant) continue;
    for (Value* output : node->outputs()) {
      if (std::ranges::none_of(output->uses(), stays)) continue;
      if (!foldable.at(node).is_modest || bytes_in(output) > room ||
          (views == LargeViews::Keep && is_large_view(output))) {
        foldable.erase(node);
        break;
      }
      frontier.push_back(output);
      room -= bytes_in(output);
    }
  }
  if (recipes != nullptr) hoist(graph, frontier, *recipes);
  // In batches, so that a large model's weights are let go of as their packed forms arrive. The
  // largest go first, while there is room for both of their forms.
  std::ranges::stable_sort(frontier, std::greater(), [](Value* value) { return bytes_in(value); });
  for (std::span<Value* const> rest = frontier; !rest.empty();)
    rest = fold_batch(graph, rest, evaluate);
}

std::optional<Tensor> try_evaluate(Value* value, const Registry& ops, const Evaluator& evaluate) {
  Extraction extraction(ops);
  if (!extraction.add(value) || !extraction.is_affordable()) return std::nullopt;
  return std::move(extraction).run(evaluate)[0];
}

}  // namespace tenon
