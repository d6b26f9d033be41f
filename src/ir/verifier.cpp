#include "ir/verifier.h"

#include <unordered_map>
#include <unordered_set>

#include "support/error.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

class Verifier {
 public:
  void run(const IrGraph& graph) {
    const std::vector<Value*> parameters = graph.body().parameters();
    if (parameters.size() != graph.inputs.size() ||
        graph.body().results().size() != graph.outputs.size()) {
      fail("the graph's interface does not match its body");
    }
    for (const Value* parameter : parameters) {
      for (const Size& size : parameter->shape()) {
        const Atom* atom = size.as_atom();
        if (atom != nullptr && atom->kind == Atom::Kind::Symbol) {
          bound_.insert(atom->name);
        } else if (!size.is_constant() || size.constant() < 0) {
          fail("input {} has the size {}, which is neither a count nor a symbol", parameter->name,
               size.str());
        }
      }
    }
    check_region(graph.body());
    for (const auto& [value, count] : use_counts_) {
      if (value->uses().size() != count) fail("the use list of {} is wrong", value->name);
    }
  }

 private:
  void check_region(const Region& region) {
    std::vector<Value*> defined = region.parameters();
    visible_.insert(defined.begin(), defined.end());
    std::unordered_set<const Node*> done;
    for (const Node* node : region.nodes()) {
      in_context(node->label(), [&] { check_node(*node, region, done); });
      for (Value* output : node->outputs()) {
        defined.push_back(output);
        visible_.insert(output);
      }
      done.insert(node);
    }
    for (const Check& check : region.checks()) check_bound(check.condition.violation);
    for (const Value* value : defined) {
      visible_.erase(value);
      use_counts_.try_emplace(value, 0);
    }
    if (region.owner() != nullptr && region.owner()->op().form == Form::Loop) {
      check_bound(region.owner()->attributes.size("proceed"));
    }
    for (const Node* node : done) {
      for (const Size& symbol : node->binds()) bound_.erase(symbol.str());
    }
  }

  void check_node(const Node& node, const Region& region,
                  const std::unordered_set<const Node*>& done) {
    if (node.parent() != &region) fail("has the wrong parent");
    for (const Value* input : node.inputs()) {
      if (!visible_.contains(input)) fail("reads a value before it is defined");
      if (region.owner() != nullptr && region.owner()->op().form == Form::Fused &&
          input->region() != &region) {
        fail("reads past the parameters of its fused node");
      }
      ++use_counts_[input];
    }
    for (const Node* earlier : node.after) {
      if (!done.contains(earlier)) fail("has a control edge from a node that is not before it");
    }
    for (const auto& [name, value] : node.attributes.entries()) {
      if (name == "binds" || name == "proceed") continue;
      if (const auto* size = std::get_if<Size>(&value)) check_bound(*size);
      if (const auto* sizes = std::get_if<Shape>(&value)) {
        for (const Size& size : *sizes) check_bound(size);
      }
    }
    for (const Size& symbol : node.binds()) {
      const Atom* atom = symbol.as_atom();
      if (atom == nullptr || atom->kind != Atom::Kind::Symbol ||
          !bound_.insert(atom->name).second) {
        fail("cannot bind {}", symbol.str());
      }
    }
    for (const auto& inner : node.regions()) check_region(*inner);
    check_types(node);
  }

  void check_types(const Node& node) const {
    const std::vector<Type> inferred = infer(node).results;
    if (inferred.size() != node.output_count()) fail("has the wrong number of results");
    for (std::size_t i = 0; i < inferred.size(); ++i) {
      if (inferred[i] != node.output(i)->type) {
        fail("has the type {}, but {} is inferred", node.output(i)->type.str(), inferred[i].str());
      }
      for (const Size& size : inferred[i].shape) check_bound(size);
    }
  }

  void check_bound(const Size& size) const {
    std::set<std::string> names;
    collect_symbols(size, names);
    for (const std::string& name : names) {
      if (!bound_.contains(name)) fail("uses the symbol {} before it is bound", name);
    }
  }

  std::unordered_set<const Value*> visible_;
  std::unordered_set<std::string> bound_;
  std::unordered_map<const Value*, std::size_t> use_counts_;
};

}  // namespace

void verify(const IrGraph& graph) { Verifier().run(graph); }

}  // namespace tenon
