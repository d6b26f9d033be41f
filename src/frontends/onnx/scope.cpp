#include "frontends/onnx/scope.h"

#include <algorithm>

#include "frontends/onnx/compounds.h"
#include "frontends/onnx/forks.h"
#include "frontends/onnx/lift/input_types.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/old_opsets.h"
#include "support/error.h"
#include "support/text.h"
#include "tenon/interrupt.h"

namespace tenon::onnx {
namespace {

/// The most atoms that a dimension's formula may have, when written out.
constexpr int max_formula_atoms = 48;

/// Stops counting once `budget` is spent.
bool fits(const Size& size, int& budget) {
  for (const Size::Term& term : size.terms()) {
    for (const auto& atom : term.factors) {
      const auto operand_fits = [&](const Size& operand) { return fits(operand, budget); };
      if (--budget < 0 || !std::ranges::all_of(atom->operands, operand_fits)) return false;
    }
  }
  return true;
}

/// Gives each dimension with a long formula a symbol. A Reshape may mention a size several times,
/// so formulas would otherwise grow exponentially with the depth of the model.
Term with_short_sizes(std::map<Size, Size>& names, const Term& x) {
  Builder& builder = x.builder();
  Shape shape = x.shape();
  for (Size& size : shape) {
    if (int budget = max_formula_atoms; fits(size, budget)) continue;
    const auto [entry, is_new] = names.try_emplace(size);
    if (is_new) {
      entry->second =
          builder.graph().new_symbol("size", {0, std::max<int64_t>(size.range().max, 0)});
      builder.node("ReadSizes", {builder.sizes(DType::I64, {}, {size})},
                   {{"binds", Shape{entry->second}}});
    }
    size = entry->second;
  }
  return reshape(x, shape);
}

}  // namespace

const FunctionProto* Import::function_for(const NodeProto& node) const {
  const auto found = functions.find({node.domain, node.op_type, node.overload});
  return found == functions.end() ? nullptr : found->second;
}

bool Import::follows_from_inputs(const Size& size) const {
  std::set<std::string> symbols;
  collect_symbols(size, symbols);
  return std::ranges::includes(input_symbols, symbols);
}

Scope::Scope(Import& import, const GraphProto& graph, Region& region, int depth)
    : import_(import), graph_(graph), region_(region), depth_(depth) {
  check_nesting(depth);
  for (const TensorProto& tensor : graph.initializers) initializers_[tensor.name] = &tensor;
}

Scope::Scope(Import& import)
    : Scope(import, import.file.proto().graph, import.result.graph.body(), 0) {
  opsets_ = import.file.proto().opsets;
}

Scope::Scope(Scope& outer, const GraphProto& graph, Region& region,
             const std::optional<Size>& iteration)
    : Scope(outer.import_, graph, region, outer.depth_ + 1) {
  outer_ = &outer;
  opsets_ = outer.opsets_;
  occurrence_ = outer.occurrence_;
  if (iteration) occurrence_.push_back(*iteration);
  call_attributes_ = outer.call_attributes_;
  prefix_ = outer.prefix_;
}

Scope::Scope(Scope& caller, const FunctionProto& function, const NodeProto& call)
    : Scope(caller.import_, function.body, caller.region_, caller.depth_ + 1) {
  opsets_ = function.opsets;
  opsets_.insert(caller.opsets_.begin(), caller.opsets_.end());
  occurrence_ = concatenated(caller.occurrence_, {import_.call_numbers[&call]});
  prefix_ = caller.prefix_ + origin_of(call).name + "/";
  for (const AttributeProto& fallback : function.defaults) {
    call_attributes_[fallback.name] = &fallback;
  }
  for (const AttributeProto& given : call.attributes) {
    if (given.graph) fail("a graph cannot be passed to a function");
    if (const AttributeProto* value = caller.resolve(given)) call_attributes_[given.name] = value;
  }
}

int64_t Scope::opset(Text domain) const {
  const auto found = opsets_.find(domain);
  return found == opsets_.end() ? 0 : found->second;
}

const AttributeProto* Scope::resolve(const AttributeProto& attribute) const {
  if (attribute.reference.empty()) return &attribute;
  const auto found = call_attributes_.find(attribute.reference);
  return found == call_attributes_.end() ? nullptr : found->second;
}

void Scope::define(Text name, Value* value) {
  values_[name] = value;
  if (value != nullptr && value->name.empty()) value->name = prefix_ + std::string(name);
}

Value* Scope::lookup(Text name) {
  if (name.empty()) return nullptr;
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  if (const auto found = initializers_.find(name); found != initializers_.end()) {
    Builder builder(import_.result.graph, region_.yield());
    Value* own = import_.options.stand_in ? import_.options.stand_in(builder, name) : nullptr;
    define(name, own != nullptr ? own : import_.file.constant(builder, *found->second));
    return values_[name];
  }
  if (outer_ == nullptr) fail("nothing defines the value {}", quote(name));
  return outer_->lookup(name);
}

const ValueInfoProto* Scope::declared_output(Text name) const {
  const auto found = std::ranges::find(graph_.outputs, name, &ValueInfoProto::name);
  return found == graph_.outputs.end() ? nullptr : &*found;
}

void Scope::import_node(const NodeProto& node, const NodeOrder& order,
                        const std::vector<bool>& answers) {
  InterruptCheck::poll();
  if (--import_.nodes_left < 0) {
    fail(
        "the model expands to too many nodes, as its subgraphs are imported for each shape and "
        "rank that they meet");
  }
  in_context(origin_of(node).str(), [&] {
    const FunctionProto* function = import_.function_for(node);
    const std::vector<Value*> results =
        function != nullptr ? inline_call(*function, node) : lift(node, order, answers);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (!order.used.contains(node.outputs[i])) continue;
      if (i >= results.size() || results[i] == nullptr) fail("output {} is not supported", i);
      define(node.outputs[i], results[i]);
    }
  });
}

std::vector<Value*> Scope::run(const std::vector<Text>& outputs) {
  import_nodes(*this, order_nodes(graph_, outputs), outputs);
  std::vector<Value*> results;
  for (const Text name : outputs) {
    results.push_back(lookup(name));
    if (results.back() == nullptr) fail("the output {} has no value", quote(name));
  }
  return results;
}

std::vector<Value*> Scope::inline_call(const FunctionProto& function, const NodeProto& node) {
  const std::vector<ValueInfoProto>& parameters = function.body.inputs;
  if (node.inputs.size() > parameters.size()) {
    fail("the function takes {} inputs, not {}", parameters.size(), node.inputs.size());
  }
  Scope callee(*this, function, node);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    callee.define(parameters[i].name, i < node.inputs.size() ? lookup(node.inputs[i]) : nullptr);
  }
  return callee.run(part(output_names(function.body), 0, std::ssize(node.outputs)));
}

std::vector<Value*> Scope::lift(const NodeProto& node, const NodeOrder& order,
                                const std::vector<bool>& answers) {
  Origin origin = origin_of(node);
  origin.name.insert(0, prefix_);
  std::vector<Value*> inputs;
  for (const Text name : node.inputs) inputs.push_back(lookup(name));
  Replay replay{answers};
  Call call(*this, node, std::move(origin), inputs, order.used, replay);
  if (node.op_type != "Identity") call.fix_ranks();
  const std::vector<Value*> fixed = call.operands();
  std::optional<NodeProto> upgraded;
  if (node.domain.empty() && call.opset() < first_modern_opset)
    upgrade(call, upgraded.emplace(node));
  check_input_types(node, call.operands());
  Terms results = find_lifter(node, import_.result.graph.ops())(call);
  call.refuse_leftovers();
  // Later readers need not ask for those ranks again.
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (fixed[i] != inputs[i]) define(node.inputs[i], fixed[i]);
  }
  for (Term& result : results) {
    if (result.value() != nullptr) result = with_short_sizes(named_sizes_, result);
  }
  return {results.begin(), results.end()};
}

}  // namespace tenon::onnx
