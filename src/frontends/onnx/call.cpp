#include "frontends/onnx/call.h"

#include <algorithm>

#include "frontends/onnx/compounds.h"
#include "frontends/onnx/scope.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

using enum AttributeProto::Type;

/// The most elements that are computed, or bound to symbols, for one tensor.
constexpr int64_t max_sizes_read = 1024;
/// The longest list for each of whose lengths the graph is forked.
constexpr int64_t max_forked_length = 8;

/// A scalar attribute that is zero or empty may be left out of the file.
template <class T>
T last_or_zero(const std::vector<T>& values) {
  return values.empty() ? T() : values.back();
}

/// In a model that was built in code, integers may stand for floats, and `[]` for any list.
bool can_be_read_as(const AttributeProto& attribute, int64_t type) {
  if (attribute.type == Int && type == Float) return !attribute.floats.empty();
  if (attribute.type == IntList && type == Floats)
    return attribute.floats.size() == attribute.ints.size();
  if (attribute.type == IntList && type == Strings) return attribute.ints.empty();
  return attribute.type == type;
}

std::optional<Tensor> evaluate(const Scope& scope, Value* value) {
  if (const Tensor* constant = constant_in(value)) return *constant;
  const auto& evaluator = scope.import().options.evaluate;
  return evaluator ? evaluator(value) : std::nullopt;
}

/// Symbols that a run binds to the elements, unless an earlier step already has.
std::vector<Size> bind_elements(const Term& tensor, Range range) {
  Builder& builder = tensor.builder();
  for (const Use& use : tensor.value()->uses()) {
    if (use.user->op().form == Form::ReadSizes && use.user->parent()->encloses(builder.region())) {
      return use.user->attributes.sizes("binds");
    }
  }
  const Range possible = range_of(tensor.dtype());
  range = {std::max(range.min, possible.min), std::min(range.max, possible.max)};
  std::vector<Size> symbols(tensor.type().count().constant());
  for (Size& symbol : symbols) symbol = builder.graph().new_symbol(tensor.value()->name, range);
  if (!symbols.empty()) builder.node("ReadSizes", {tensor}, {{"binds", symbols}});
  return symbols;
}

std::vector<Size> elements_of(const Scope& scope, const Term& tensor, Range range) {
  if (auto elements = sizes_in(tensor)) return *std::move(elements);
  const Size count = tensor.type().count();
  if (constant_in(tensor) == nullptr &&
      (!count.is_constant() || count.constant() > max_sizes_read)) {
    fail("{} must have a fixed length of at most {}", tensor.type().str(), max_sizes_read);
  }
  std::vector<Size> sizes;
  if (const std::optional<Tensor> known = evaluate(scope, tensor)) {
    for (int64_t i = 0; i < known->size(); ++i) sizes.emplace_back(integer_at(*known, i));
    return sizes;
  }
  const Node* producer = tensor.value()->producer();
  if (producer == nullptr || !producer->is("Concat") || tensor.rank() != 1)
    return bind_elements(tensor, range);
  // Taking a list apart keeps the entries that are known.
  for (Value* piece : producer->inputs()) {
    sizes = concatenated(std::move(sizes), elements_of(scope, tensor.term(piece), range));
  }
  return sizes;
}

/// The same elements, in a tensor whose number of them is a constant.
Term with_fixed_length(Call& node, const Term& list) {
  const Size count = list.type().count();
  if (count.is_constant()) return list;
  const Node* producer = list.value()->producer();
  if (producer != nullptr && producer->is("Concat") && list.rank() == 1) {
    Terms pieces;
    for (Value* piece : producer->inputs())
      pieces.push_back(with_fixed_length(node, list.term(piece)));
    return concat(pieces, 0);
  }
  return reshape(list, {node.fixed_length(count)});
}

Term required(const std::optional<Term>& input, std::size_t i) {
  if (!input) fail("input {} is missing", i);
  return *input;
}

}  // namespace

std::vector<Size> read_sizes(Scope& scope, const Term& tensor, Range range) {
  if (is_float(tensor.dtype()) || tensor.dtype() == DType::StringId) {
    fail("expected integers, not {}", tensor.type().str());
  }
  std::vector<Size> sizes = elements_of(scope, tensor, range);
  // New symbols have the range already. Constants, formulas and earlier symbols may not.
  for (const Size& size : sizes) {
    if (size.range().min < range.min) {
      tensor.builder().require({at_most(range.min, size),
                                Message("expected at least {}, not {}", Size(range.min), size)});
    }
    if (size.range().max > range.max) {
      tensor.builder().require({at_most(size, range.max),
                                Message("expected at most {}, not {}", Size(range.max), size)});
    }
  }
  return sizes;
}

Call::Call(Scope& scope, const NodeProto& node, Origin origin, std::vector<Value*> inputs,
           const std::unordered_set<Text>& used, Replay& replay)
    : scope_(scope),
      node_(&node),
      used_(used),
      replay_(replay),
      builder_(scope.import().result.graph, scope.region().yield(), {std::move(origin)}),
      inputs_(std::move(inputs)),
      inputs_taken_(inputs_.size()) {}

int64_t Call::opset() const { return scope_.opset(node_->domain); }

std::optional<Term> Call::optional_any_input(std::size_t i) {
  if (i >= input_count() || inputs_[i] == nullptr) return std::nullopt;
  inputs_taken_[i] = true;
  return Term(builder_, inputs_[i]);
}

Term Call::any_input(std::size_t i) { return required(optional_any_input(i), i); }

std::optional<Term> Call::optional_input(std::size_t i) {
  const std::optional<Term> term = optional_any_input(i);
  if (!term || !is_compound(*term)) return term;
  // What a Loop carries stays an optional, even if its body always fills it.
  const Term content = content_of(*this, *term);
  if (is_compound(content))
    fail("input {} is a {}, not a tensor", i,
         held_by("Map", content) || held_by("Maps", content) ? "map" : "sequence");
  return content;
}

Term Call::input(std::size_t i) { return required(optional_input(i), i); }

Terms Call::inputs(std::size_t first) {
  Terms terms;
  for (std::size_t i = first; i < input_count(); ++i) terms.push_back(input(i));
  if (first == 0 && terms.empty()) fail("input 0 is missing");
  return terms;
}

bool Call::wants(std::size_t i) const {
  return i < node_->outputs.size() && used_.contains(node_->outputs[i]);
}

std::vector<Size> Call::sizes(const Term& tensor, Range range) {
  return read_sizes(scope_, with_fixed_length(*this, tensor), range);
}

Size Call::size(const Term& tensor, Range range) { return sizes(reshape(tensor, {}), range)[0]; }

std::optional<Tensor> Call::known(const Term& tensor) { return evaluate(scope_, tensor); }

std::vector<Size> Call::sizes_from(std::size_t i, Text attribute, Range range) {
  return sizes(has(attribute) ? list(shape_of(integers(attribute))) : input(i), range);
}

bool Call::assume(const Condition& condition) {
  if (condition.is_certain()) return true;
  Import& import = scope_.import();
  if (!import.options.served.is_expected || condition.is_impossible() ||
      !import.follows_from_inputs(condition.violation)) {
    return false;
  }
  import.result.is_specialised = true;
  import.result.assumptions.expected.push_back(condition);
  return true;
}

std::optional<int64_t> Call::in_this_variant(const Size& size, int64_t likely) {
  if (size.is_constant()) return size.constant();
  Import& import = scope_.import();
  if (!import.follows_from_inputs(size)) return std::nullopt;
  const auto& choose = import.options.served.guess;
  const Size value = substitute(size, [&](const Atom& symbol) {
    const auto [entry, is_open] = import.example_sizes.try_emplace(symbol.name, likely);
    if (is_open && choose) entry->second = choose(likely);
    return std::optional<Size>(entry->second);
  });
  import.result.assumptions.of_ranks.push_back(equals(size, value));
  return value.constant();
}

bool Call::decide(const Condition& condition) {
  if (condition.is_certain() || condition.is_impossible()) return condition.is_certain();
  if (!has_answer()) throw Undecided(condition, builder_.origins());
  return replay_.answers[replay_.asked++];
}

int64_t Call::decide_among(const Size& size, const Ints& candidates) {
  for (const int64_t candidate : std::span(candidates).first(candidates.size() - 1)) {
    if (decide(equals(size, candidate))) return candidate;
  }
  return candidates.back();
}

int64_t Call::fixed_length(const Size& length) {
  if (const std::optional<int64_t> known = in_this_variant(length, 1)) return *known;
  const Range range = length.range();
  const int64_t most = std::min(range.max, std::max(range.min, max_forked_length));
  require(at_most(length, most),
          "a list whose length depends on data may have up to {} entries, not {}", Size(most),
          length);
  // If none will do, the error is that of the last.
  Ints lengths = iota(std::max<int64_t>(range.min, 0), most + 1);
  std::ranges::stable_partition(lengths, [](int64_t candidate) { return candidate != 1; });
  return decide_among(length, lengths);
}

void Call::fix_ranks() {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    Value* const input = inputs_[i];
    if (input == nullptr || !has_several_ranks(input)) continue;
    std::ranges::replace(inputs_, input, with_one_rank(*this, {builder_, input}).value());
  }
}

void Call::restate(const NodeProto& node, std::vector<Value*> inputs) {
  node_ = &node;
  inputs_ = std::move(inputs);
  inputs_taken_.assign(inputs_.size(), false);
}

const AttributeProto* Call::find(Text name) const {
  const auto found = std::ranges::find(node_->attributes, name, &AttributeProto::name);
  return found == node_->attributes.end() ? nullptr : scope_.resolve(*found);
}

bool Call::has(Text name) const { return find(name) != nullptr; }

const AttributeProto* Call::take(Text name, int64_t type, bool has_fallback) {
  const AttributeProto* attribute = find(name);
  if (attribute == nullptr && !has_fallback) fail("attribute {} is missing", name);
  if (attribute != nullptr && !can_be_read_as(*attribute, type))
    fail("attribute {} has the wrong type", name);
  ignore({name});
  return attribute;
}

void Call::ignore(std::initializer_list<Text> names) {
  for (const AttributeProto& attribute : node_->attributes) {
    if (std::ranges::count(names, attribute.name) != 0) attributes_taken_.insert(attribute.name);
  }
}

int64_t Call::integer(Text name, std::optional<int64_t> fallback) {
  const AttributeProto* attribute = take(name, Int, fallback.has_value());
  return attribute != nullptr ? last_or_zero(attribute->ints) : fallback.value_or(0);
}

Ints Call::integers(Text name, std::optional<Ints> fallback) {
  const AttributeProto* attribute = take(name, IntList, fallback.has_value());
  return attribute != nullptr ? attribute->ints : std::move(fallback).value_or(Ints());
}

double Call::number(Text name, std::optional<double> fallback) {
  const AttributeProto* attribute = take(name, Float, fallback.has_value());
  return attribute != nullptr ? last_or_zero(attribute->floats) : fallback.value_or(0);
}

std::vector<double> Call::numbers(Text name, std::optional<std::vector<double>> fallback) {
  const AttributeProto* attribute = take(name, Floats, fallback.has_value());
  return attribute != nullptr ? attribute->floats
                              : std::move(fallback).value_or(std::vector<double>());
}

Text Call::text(Text name, std::optional<Text> fallback) {
  const AttributeProto* attribute = take(name, String, fallback.has_value());
  return attribute != nullptr ? last_or_zero(attribute->strings) : fallback.value_or("");
}

std::vector<Text> Call::texts(Text name, std::optional<std::vector<Text>> fallback) {
  const AttributeProto* attribute = take(name, Strings, fallback.has_value());
  return attribute != nullptr ? attribute->strings
                              : std::move(fallback).value_or(std::vector<Text>());
}

Text Call::choice(Text name, std::initializer_list<Text> allowed) {
  const Text given = text(name, "");
  const Text value = given.empty() ? *allowed.begin() : given;
  if (std::ranges::count(allowed, value) == 0) {
    fail("attribute {} is {}; supported: {}", name, quote(value), join(allowed, ", "));
  }
  return value;
}

DType Call::dtype(Text name, std::optional<DType> fallback) {
  return fallback && !has(name) ? *fallback : dtype_from_onnx(integer(name));
}

Tensor Call::tensor(Text name) {
  const AttributeProto* attribute =
      take(name, name == "sparse_value" ? SparseValue : TensorValue, false);
  if (attribute == nullptr || !attribute->tensor) fail("attribute {} holds no tensor", name);
  return scope_.import().file.tensor(*attribute->tensor);
}

const GraphProto& Call::graph(Text name) {
  const AttributeProto* attribute = take(name, GraphValue, false);
  if (attribute == nullptr || !attribute->graph) fail("attribute {} holds no graph", name);
  return *attribute->graph;
}

const ValueInfoProto* Call::type(Text name) {
  const AttributeProto* attribute = take(name, TypeValue, true);
  return attribute != nullptr ? attribute->value_type.get() : nullptr;
}

Term Call::list(const std::vector<Size>& elements) {
  return {builder_, builder_.sizes(DType::I64, {std::ssize(elements)}, elements)};
}

void Call::refuse_leftovers() const {
  for (const AttributeProto& attribute : node_->attributes) {
    if (!attributes_taken_.contains(attribute.name) && scope_.resolve(attribute) != nullptr) {
      fail("attribute {} is not supported", attribute.name);
    }
  }
  for (std::size_t i = 0; i < input_count(); ++i) {
    if (!inputs_taken_[i] && inputs_[i] != nullptr) fail("input {} is not supported", i);
  }
}

}  // namespace tenon::onnx
