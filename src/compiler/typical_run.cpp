#include "compiler/typical_run.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/editing.h"
#include "support/size_text.h"
#include "support/text.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

/// The symbols of the inputs that are ever more than the first of several axes.
std::set<Size> sizes_that_are_no_batch(const IrGraph& graph) {
  std::set<Size> sizes;
  for (const Value* input : graph.body().parameters())
    sizes.insert(input->shape().begin() + (input->rank() > 1 ? 1 : 0), input->shape().end());
  return sizes;
}

/// The Sizes node, if that is where the elements of `value` come from.
const Node* sizes_behind(const Value& value) {
  const Node* node = value.producer();
  if (node == nullptr || node->is("Sizes")) return node;
  if (node->op().form == Form::Copy) return sizes_behind(*node->input());
  const bool is_group = node->op().form == Form::Fused && node->output() == &value;
  return is_group ? sizes_behind(*node->region().results()[0]) : nullptr;
}

void set_shorthands(const IrGraph& graph, TypicalRun& run) {
  for (const Node* node : all_nodes(graph.body())) {
    const Node* source =
        node->op().form == Form::ReadSizes ? sizes_behind(*node->input()) : nullptr;
    if (source == nullptr) continue;
    const Shape& formulas = source->attributes.sizes("values");
    for (std::size_t i = 0; i < formulas.size(); ++i) {
      run.values.set(node->binds()[i].str(), run.values(formulas[i]));
      run.shorthands.insert(node->binds()[i].str());
    }
  }
}

TypicalRun run_with(const IrGraph& graph, int64_t batch, int64_t usual) {
  TypicalRun run{{}, SizeValues(usual)};
  const std::set<Size> no_batch = sizes_that_are_no_batch(graph);
  std::set<Size> seen;
  std::set<std::string> labels{"", "?", "None", "-1"};  // taken, or saying nothing
  const std::vector<Value*> inputs = graph.body().parameters();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (int64_t axis = 0; axis < inputs[i]->rank(); ++axis) {
      const Size& size = inputs[i]->shape()[axis];
      if (size.is_constant() || !seen.insert(size).second) continue;
      const int64_t value = no_batch.contains(size) ? usual : batch;
      const std::vector<std::string>& all = graph.inputs[i].labels;
      const std::string label = axis < std::ssize(all) ? all[axis] : "";
      run.values.set(size.str(), value);
      run.inputs.emplace_back(labels.insert(label).second ? label : size.str(), value);
    }
  }
  set_shorthands(graph, run);
  return run;
}

/// Checks that fail, and results that have shrunk to nothing.
std::size_t count_faults(const IrGraph& graph, std::span<const Condition> assumptions,
                         const SizeValues& values) {
  const auto fails = [&](const Condition& condition) { return values(condition.violation) != 0; };
  const auto is_empty = [&](const Size& size) { return !size.is_constant() && values(size) <= 0; };
  std::size_t faults = std::ranges::count_if(assumptions, fails) +
                       std::ranges::count_if(graph.body().checks(), fails, &Check::condition);
  for (const Node* node : graph.body().nodes()) {
    for (const Value* result : node->outputs())
      faults += std::ranges::count_if(result->shape(), is_empty);
  }
  return faults;
}

}  // namespace

std::optional<std::string> TypicalRun::shortened(const Shape& shape) const {
  const auto figure = [&](const Size& size) { return fmt::format("~{}", values(size)); };
  std::vector<std::string> texts = texts_of(shape, figure);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::set<std::string> symbols;
    collect_symbols(shape[axis], symbols);
    if (std::ranges::any_of(symbols, [&](const auto& name) { return shorthands.contains(name); }))
      texts[axis] = figure(shape[axis]);
  }
  const std::string text = "[" + join(texts, ",") + "]";
  return text.find('~') != std::string::npos ? std::optional(text) : std::nullopt;
}

TypicalRun typical_run_of(const IrGraph& graph, std::span<const Condition> assumptions) {
  std::map<std::size_t, TypicalRun> first_by_faults;
  for (const int64_t usual : typical_sizes) {
    for (const int64_t batch : {int64_t{1}, usual}) {
      TypicalRun run = run_with(graph, batch, usual);
      const std::size_t faults = count_faults(graph, assumptions, run.values);
      if (faults == 0) return run;
      first_by_faults.try_emplace(faults, std::move(run));
    }
  }
  return std::move(first_by_faults.begin()->second);
}

}  // namespace tenon
