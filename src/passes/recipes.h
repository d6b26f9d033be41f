// How each Replaceable of a file is made. One is a source, which the model gave, or is what folding
// would have computed from sources and constants. The recipes are one graph without equal nodes, so
// variants and graphs that prepare a weight alike share the result.
#pragma once

#include <unordered_map>

#include "tenon/ir/builder.h"

namespace tenon {

class Recipes {
 public:
  explicit Recipes(const Registry& ops) : graph_(ops) {}

  /// Its number. Sources come before all others, and count from 0.
  int64_t add_source(const std::string& name, const Type& type);
  /// A Replaceable in another graph.
  Value* stand_in(Builder& builder, int64_t number) const;
  /// Notes how Replaceables and constants give `value`, and puts a Replaceable in its place.
  void hoist(IrGraph& graph, Value* value);

  std::set<int64_t> sources_of(int64_t number) const;
  /// A graph from the sources that these need, under their names, to an output for each.
  IrGraph graph_for(const Ints& numbers) const;

 private:
  int64_t number_for(Value* recipe);
  /// A node like this one with other inputs, which is made only if there is none yet.
  const Node& find_or_add(const Node& node, const std::vector<Value*>& inputs);

  IrGraph graph_;
  std::vector<Value*> by_number_;
  std::unordered_map<const Value*, int64_t> numbers_;
  std::unordered_multimap<std::size_t, const Node*> by_hash_;
};

}  // namespace tenon
