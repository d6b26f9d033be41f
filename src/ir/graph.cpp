#include "tenon/ir/graph.h"

#include <algorithm>
#include <cctype>

#include "ir/value_names.h"
#include "support/error.h"
#include "support/text.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

template <class Owners>
auto pointers_to(const Owners& owners) {
  std::vector<typename Owners::value_type::pointer> pointers;
  pointers.reserve(owners.size());
  for (const auto& owner : owners) pointers.push_back(owner.get());
  return pointers;
}

void append_nodes(const Region& region, std::vector<Node*>& nodes) {
  for (Node* node : region.nodes()) {
    if (node->op().is_control_flow()) {
      for (const auto& inner : node->regions()) append_nodes(*inner, nodes);
    }
    nodes.push_back(node);
  }
}

}  // namespace

Region* Value::region() const { return producer_ != nullptr ? producer_->parent() : region_; }

void Value::replace_uses_with(Value* other) {
  if (other == this) return;
  if (other->name.empty() || (!name.empty() && has_transposed_name(*other))) other->name = name;
  while (!uses_.empty()) uses_.back().user->set_input(uses_.back().operand, other);
}

std::string Origin::str() const { return fmt::format("node {} ({})", quote(name), op_type); }

Node::Node(const Op& op, std::span<Value* const> inputs, Attributes attributes)
    : attributes(std::move(attributes)), op_(&op) {
  set_inputs(inputs);
}

Node::~Node() { set_inputs({}); }

bool Node::is(std::string_view op_name) const { return op_->name == op_name; }

std::string Node::label() const {
  if (!origins.empty()) return origins.front().str();
  const bool named = !outputs_.empty() && !output()->name.empty();
  return named ? Origin{output()->name, op_->name}.str() : op_->name;
}

void Node::add_origins(std::span<const Origin> more) {
  for (const Origin& origin : more) {
    if (std::ranges::find(origins, origin) == origins.end()) origins.push_back(origin);
  }
}

void Node::link(std::size_t i) {
  use_positions_[i] = inputs_[i]->uses_.size();
  inputs_[i]->uses_.push_back({this, static_cast<int>(i)});
}

void Node::unlink(std::size_t i) {
  std::vector<Use>& uses = inputs_[i]->uses_;
  const Use moved = uses.back();
  uses[use_positions_[i]] = moved;
  moved.user->use_positions_[moved.operand] = use_positions_[i];
  uses.pop_back();
}

void Node::set_input(std::size_t i, Value* value) {
  if (i == inputs_.size()) {
    inputs_.push_back(value);
    use_positions_.push_back(0);
  } else {
    unlink(i);
    inputs_[i] = value;
  }
  link(i);
}

void Node::set_inputs(std::span<Value* const> values) {
  for (std::size_t i = inputs_.size(); i-- > 0;) unlink(i);
  inputs_.assign(values.begin(), values.end());
  use_positions_.resize(inputs_.size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) link(i);
}

std::vector<Value*> Node::outputs() const { return pointers_to(outputs_); }

Value* Node::add_output(Type type) {
  return outputs_.emplace_back(std::make_unique<Value>(std::move(type), nullptr, this)).get();
}

Region& Node::add_region(std::unique_ptr<Region> region) {
  region->owner_ = this;
  return *regions_.emplace_back(std::move(region));
}

std::span<const Size> Node::binds() const {
  if (attributes.find("binds") == nullptr) return {};
  return attributes.sizes("binds");
}

Region::Region(Region* surrounding) : surrounding_(surrounding) {
  Node& yield = *nodes_.emplace_back(std::make_unique<Node>(yield_op(), std::span<Value*>()));
  yield.parent_ = this;
  yield.position_ = nodes_.begin();
}

Region::~Region() {
  while (!nodes_.empty()) nodes_.pop_back();  // users go before what they use
}

bool Region::encloses(const Region& other) const {
  const Region* region = &other;
  while (region != nullptr && region != this) region = region->surrounding();
  return region == this;
}

Value* Region::add_parameter(Type type, std::string name) {
  Value& value = *parameters_.emplace_back(std::make_unique<Value>(std::move(type), this, nullptr));
  value.name = std::move(name);
  return &value;
}

std::vector<Value*> Region::parameters() const { return pointers_to(parameters_); }
std::vector<Node*> Region::nodes() const { return pointers_to(nodes_); }

Node* Region::insert(std::unique_ptr<Node> node, Node& before) {
  const auto position = nodes_.insert(before.position_, std::move(node));
  (*position)->parent_ = this;
  (*position)->position_ = position;
  return position->get();
}

void Region::move(Node& node, Node& before) {
  nodes_.splice(before.position_, node.parent_->nodes_, node.position_);
  node.parent_ = this;
}

void Region::erase(Node& node) {
  for (const auto& output : node.outputs_) {
    ensure(output->uses().empty(), "erased a node that is still in use");
  }
  nodes_.erase(node.position_);
}

void Region::add_check(Check check) {
  if (!check.condition.is_certain() && checked_.insert(check.condition.violation).second) {
    checks_.push_back(std::move(check));
  }
}

Value* IrGraph::add_input(const std::string& name, Type type) {
  GraphInput& input = inputs.emplace_back();
  input.name = name;
  for (const Size& size : type.shape) input.labels.push_back(size.is_constant() ? "" : size.str());
  return body_->add_parameter(std::move(type), name);
}

void IrGraph::add_output(std::string name, Value* value) {
  body_->yield().set_input(outputs.size(), value);
  outputs.push_back({std::move(name)});
}

Size IrGraph::new_symbol(std::string_view hint, Range range) {
  std::string stem;
  for (const unsigned char letter : hint) {
    stem += std::isalnum(letter) != 0 ? static_cast<char>(letter) : '_';
  }
  if (stem.empty() || std::isdigit(stem[0]) != 0) stem.insert(0, "n");
  std::string name = stem;
  while (!symbol_names_.try_emplace(name, 1).second) {
    name = fmt::format("{}_{}", stem, ++symbol_names_[stem]);
  }
  return Size::symbol(name, range);
}

std::vector<Node*> all_nodes(const Region& region) {
  std::vector<Node*> nodes;
  append_nodes(region, nodes);
  return nodes;
}

std::vector<Region*> all_regions(Region& region) {
  std::vector<Region*> regions;
  for (const Node* node : all_nodes(region)) {
    if (node == &node->parent()->yield()) regions.push_back(node->parent());
  }
  return regions;
}

Node* ancestor_in(const Region& region, Node* node) {
  while (node != nullptr && node->parent() != &region) node = node->parent()->owner();
  return node;
}

std::set<std::string> symbols_bound_in(const Region& region) {
  std::set<std::string> names;
  for (const Node* node : all_nodes(region)) {
    for (const Size& symbol : node->binds()) collect_symbols(symbol, names);
  }
  return names;
}

}  // namespace tenon
