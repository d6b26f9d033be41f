// The graph: SSA values, nodes and nested regions.
//
// A region lists its nodes in an order in which they can run, and ends in a Yield whose inputs are
// its results. A node may read any value that is defined before it, in its own region or around it.
// Use lists are always exact.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "tenon/ir/attributes.h"
#include "tenon/ir/type.h"

namespace tenon {

class Node;
class Region;
class Registry;
struct Op;

struct Use {
  Node* user;
  int operand;
};

class Value {
 public:
  Value(Type type, Region* region, Node* producer)
      : type(std::move(type)), region_(region), producer_(producer) {}

  Type type;
  /// The user's name for it, if it has one. Not unique.
  std::string name;

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
  int64_t rank() const { return type.rank(); }

  /// Null for a region's parameter.
  Node* producer() const { return producer_; }
  Region* region() const;
  const std::vector<Use>& uses() const { return uses_; }
  void replace_uses_with(Value* other);

 private:
  friend class Node;
  Region* region_;
  Node* producer_;
  std::vector<Use> uses_;
};

/// A node of the user's model.
struct Origin {
  std::string name;
  std::string op_type;

  /// `node "encoder/add_3" (Add)`.
  std::string str() const;
  auto operator<=>(const Origin&) const = default;
};

class Node {
 public:
  Node(const Op& op, std::span<Value* const> inputs, Attributes attributes = {});
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  Attributes attributes;
  /// The user's nodes whose work this one does.
  std::vector<Origin> origins;
  /// Control edges: nodes of the same region that must run first.
  std::vector<Node*> after;

  const Op& op() const { return *op_; }
  bool is(std::string_view op_name) const;
  Region* parent() const { return parent_; }
  /// Names the node in a message.
  std::string label() const;
  void add_origins(std::span<const Origin> more);

  const std::vector<Value*>& inputs() const { return inputs_; }
  Value* input(std::size_t i = 0) const { return inputs_[i]; }
  void set_input(std::size_t i, Value* value);
  void set_inputs(std::span<Value* const> values);

  std::vector<Value*> outputs() const;
  Value* output(std::size_t i = 0) const { return outputs_[i].get(); }
  std::size_t output_count() const { return outputs_.size(); }
  Value* add_output(Type type);

  const std::vector<std::unique_ptr<Region>>& regions() const { return regions_; }
  Region& region(std::size_t i = 0) const { return *regions_[i]; }
  Region& add_region(std::unique_ptr<Region> region);

  /// The symbols that get their values when this node runs.
  std::span<const Size> binds() const;

 private:
  friend class Region;
  void link(std::size_t i);
  void unlink(std::size_t i);

  const Op* op_;
  std::vector<Value*> inputs_;
  std::vector<std::size_t> use_positions_;  // where each input lists this node among its uses
  std::vector<std::unique_ptr<Value>> outputs_;
  std::vector<std::unique_ptr<Region>> regions_;
  Region* parent_ = nullptr;
  std::list<std::unique_ptr<Node>>::iterator position_;
};

class Region {
 public:
  /// `surrounding` is the region whose values this one may read, if any.
  explicit Region(Region* surrounding = nullptr);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  /// Null for the body of a graph.
  Node* owner() const { return owner_; }
  Region* surrounding() const { return owner_ != nullptr ? owner_->parent() : surrounding_; }
  bool encloses(const Region& other) const;

  Value* add_parameter(Type type, std::string name = {});
  std::vector<Value*> parameters() const;

  Node& yield() const { return *nodes_.back(); }
  const std::vector<Value*>& results() const { return yield().inputs(); }

  /// A snapshot, with the Yield, so that the caller may edit the region while walking it.
  std::vector<Node*> nodes() const;
  Node* insert(std::unique_ptr<Node> node, Node& before);
  /// Takes a node from whichever region holds it.
  void move(Node& node, Node& before);
  /// The node's outputs must be unused.
  void erase(Node& node);

  /// Drops a check whose condition is certain or is already checked.
  void add_check(Check check);
  const std::vector<Check>& checks() const { return checks_; }

 private:
  friend class Node;
  Node* owner_ = nullptr;
  Region* surrounding_;
  std::vector<std::unique_ptr<Value>> parameters_;
  std::list<std::unique_ptr<Node>> nodes_;
  std::vector<Check> checks_;
  std::set<Size> checked_;
};

/// What the caller sees of one parameter of the graph's body.
struct GraphInput {
  std::string name;
  /// The model's name for each dimension, where it has one.
  std::vector<std::string> labels;
  /// Used when the caller leaves the input out.
  std::optional<Tensor> fallback;
  bool donated = false;
  /// False if the model declares none, so that other variants may take other ranks.
  bool has_rank = true;
};

/// What the caller sees of one result of the graph's body.
struct GraphOutput {
  enum class Kind : std::uint8_t { Returned, Alias, State };

  std::string name;
  Kind kind = Kind::Returned;
  /// The input whose buffer an alias is left in, or that state is fed to.
  int input = -1;
};

/// An input or output that the caller sees as anything but a tensor of numbers with one rank. The
/// graph has a plain tensor of the same name for its elements, and others for the parts named here.
struct CompoundPort {
  std::string name;
  /// Of a sequence: where each item lies among the elements.
  std::string table;
  /// Of an optional: whether it holds anything.
  std::string presence;
  std::string keys;
  /// Of an output whose rank the run decides. The axes in front of that many have the size 1.
  std::string rank;
  /// Of a sequence whose items have one rank. It only describes them to the caller.
  std::optional<Shape> item_shape;
};

class IrGraph {
 public:
  explicit IrGraph(const Registry& ops) : ops_(&ops), body_(std::make_unique<Region>()) {}

  std::vector<GraphInput> inputs;
  std::vector<GraphOutput> outputs;
  std::vector<CompoundPort> compound_inputs;
  std::vector<CompoundPort> compound_outputs;
  /// The text of each `StringId` in a constant.
  std::vector<std::string> strings;
  std::map<std::string, std::string> metadata;

  const Registry& ops() const { return *ops_; }
  Region& body() const { return *body_; }
  Value* add_input(const std::string& name, Type type);
  void add_output(std::string name, Value* value);

  /// A new symbol, named after `hint`.
  Size new_symbol(std::string_view hint, Range range = {0, max_dimension});

 private:
  const Registry* ops_;
  std::unique_ptr<Region> body_;
  std::map<std::string, int> symbol_names_;  // each name in use, with the last suffix tried
};

/// Every node in and below `region`, each after the nodes that it holds. The bodies of fused nodes
/// are left out: they are the inside of one operation.
std::vector<Node*> all_nodes(const Region& region);
/// `region` and the regions below it, innermost first, again without the bodies of fused nodes.
std::vector<Region*> all_regions(Region& region);

/// The node of `region` that is `node` or holds it, or null if `node` lies outside.
Node* ancestor_in(const Region& region, Node* node);

/// The symbols that are bound while `region` runs.
std::set<std::string> symbols_bound_in(const Region& region);

}  // namespace tenon
