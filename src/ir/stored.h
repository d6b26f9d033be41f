// Values that lie among a file's weights. One is either a Constant, whose elements `constant_in`
// gives, or a Replaceable, which has only a type and a number. Neither changes between runs, but
// nothing can read the second as it compiles, so no decision can depend on its elements.
#pragma once

#include <optional>

#include "tenon/ir/op.h"

namespace tenon {

class Builder;

Value* add_replaceable(Builder& builder, int64_t number, const Type& type);

inline bool is_stored(const Value* value) {
  return value->producer() != nullptr && value->producer()->op().form == Form::Constant;
}

inline bool is_replaceable(const Value* value) {
  return value->producer() != nullptr && value->producer()->is("Replaceable");
}

inline int64_t number_of_replaceable(const Value* value) {
  return value->producer()->attributes.integer("number");
}

/// The pure nodes that compute `roots`, each after its inputs. Nothing if they need anything else.
std::optional<std::vector<const Node*>> nodes_behind(const std::vector<const Value*>& roots);
/// A copy of a constant expression, for a place that the original may come after.
Value* made_again(Builder& builder, const Value* constant);
/// The numbers of the Replaceables among those.
std::set<int64_t> replaceables_behind(const Value* value);

}  // namespace tenon
