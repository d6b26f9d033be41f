#include "tenon/rewrite/pattern.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/editing.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

using Kind = PatternNode::Kind;

/// The operators that a sum or a product is built from.
struct Group {
  std::string_view combine;
  std::string_view combine_inverse;
  std::string_view invert;
};

Group group_of(Kind kind) {
  return kind == Kind::Sum ? Group{"Add", "Sub", "Neg"} : Group{"Mul", "Div", "Reciprocal"};
}

/// Two units in the last place: exporters round constants, and some work them out in f32.
double tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::F16: return 0x1p-10;
    case DType::BF16: return 0x1p-7;
    case DType::F32: return 0x1p-22;
    default: return 0x1p-51;
  }
}

Pattern combined(Kind kind, const Pattern& a, const Pattern& b, bool invert_b) {
  PatternNode node{.kind = kind};
  const auto append = [&](const Pattern& part, bool invert) {
    const bool splices = part->kind == kind;
    for (std::size_t i = 0; i < (splices ? part->operands.size() : 1); ++i) {
      node.operands.push_back(splices ? part->operands[i] : part);
      node.inverted.push_back(invert != (splices && part->inverted[i]));
    }
  };
  append(a, false);
  append(b, invert_b);
  return Pattern(std::move(node));
}

/// A backtracking search. Each step takes the rest of the search as a continuation, and undoes its
/// own bindings if that fails.
class Matcher {
 public:
  using Rest = std::function<bool()>;

  explicit Matcher(Bindings& bindings) : bindings_(bindings) {}

  bool match(const Pattern& pattern, Value* value, const Rest& rest) {
    if (const Value* bound = bindings_.find(pattern)) return bound == value && rest();
    bindings_.values.emplace_back(pattern.get(), value);
    if (match_unbound(*pattern.get(), value, rest)) return true;
    bindings_.values.pop_back();
    return false;
  }

 private:
  using Subset = unsigned;

  bool match_unbound(const PatternNode& pattern, Value* value, const Rest& rest) {
    switch (pattern.kind) {
      case Kind::Leaf: return (!pattern.accepts_value || pattern.accepts_value(*value)) && rest();
      case Kind::Operator: return match_operator(pattern, value->producer(), rest);
      case Kind::Either:
      case Kind::Maybe:
        return std::ranges::any_of(
            pattern.operands, [&](const Pattern& option) { return match(option, value, rest); });
      default: return match_group(pattern, value, rest);
    }
  }

  bool covering(Node* node, const Rest& rest) {
    bindings_.nodes.push_back(node);
    if (rest()) return true;
    bindings_.nodes.pop_back();
    return false;
  }

  bool match_operator(const PatternNode& pattern, Node* node, const Rest& rest) {
    if (node == nullptr || !pattern.accepts_op(node->op())) return false;
    if (pattern.operands.empty()) return covering(node, rest);
    if (pattern.operands.size() != node->inputs().size()) return false;
    return covering(node, [&] {
      return match_all(pattern.operands, node->inputs(), rest) ||
             (node->op().is_commutative && node->input(0) != node->input(1) &&
              match_all(pattern.operands, std::array{node->input(1), node->input(0)}, rest));
    });
  }

  bool match_all(std::span<const Pattern> patterns, std::span<Value* const> values,
                 const Rest& rest) {
    if (patterns.empty()) return rest();
    return match(patterns[0], values[0],
                 [&] { return match_all(patterns.subspan(1), values.subspan(1), rest); });
  }

  /// Tries with all the optional operands first, and then with fewer.
  bool match_group(const PatternNode& pattern, Value* value, const Rest& rest) {
    const Subset all = (1U << pattern.operands.size()) - 1;
    Subset optional = 0;
    for (std::size_t i = 0; i < pattern.operands.size(); ++i) {
      if (pattern.operands[i]->kind == Kind::Maybe) optional |= 1U << i;
    }
    for (Subset present = optional;; present = (present - 1) & optional) {
      if (match_subset(pattern, (all & ~optional) | present, false, value, rest)) return true;
      if (present == 0) return false;
    }
  }

  /// Matches `value`, or its inverse, as the combination of the operands in `subset`.
  bool match_subset(const PatternNode& pattern, Subset subset, bool inverse, Value* value,
                    const Rest& rest) {
    const int first = std::countr_zero(subset);
    if (std::has_single_bit(subset) && pattern.inverted[first] == inverse &&
        match(pattern.operands[first], value, rest)) {
      return true;
    }
    Node* node = value->producer();
    if (node == nullptr) return false;
    const Group group = group_of(pattern.kind);
    if (node->is(group.invert)) {
      const Node* inner = node->input()->producer();
      if (inner != nullptr && inner->is(group.invert)) return false;  // bounds the search
      return covering(node,
                      [&] { return match_subset(pattern, subset, !inverse, node->input(), rest); });
    }
    const bool inverts_right = node->is(group.combine_inverse);
    if (!inverts_right && !node->is(group.combine)) return false;
    return covering(node, [&] {
      for (Subset left = (subset - 1) & subset; left != 0; left = (left - 1) & subset) {
        const Rest right = [&] {
          return match_subset(pattern, subset & ~left, inverse != inverts_right, node->input(1),
                              rest);
        };
        if (match_subset(pattern, left, inverse, node->input(0), right)) return true;
      }
      return false;
    });
  }

  Bindings& bindings_;
};

}  // namespace

Pattern::Pattern(PatternNode node) : node_(std::make_shared<const PatternNode>(std::move(node))) {}

// Short binary fractions such as 0.5 and 2 are exact in every type, so they must match exactly.
Pattern::Pattern(double value)
    : Pattern(any([value](const Value& candidate) {
        const std::optional<double> number = scalar_in(&candidate);
        const bool is_exact = value * 8 == std::round(value * 8);
        const double slack = is_exact ? 0 : std::abs(value) * tolerance_of(candidate.dtype());
        return number && std::abs(*number - value) <= slack;
      })) {}

Pattern any(std::function<bool(const Value&)> accepts) {
  return Pattern(PatternNode{.accepts_value = std::move(accepts)});
}

Pattern scalar() {
  return any([](const Value& value) { return scalar_in(&value).has_value(); });
}

Pattern constant() {
  return any([](const Value& value) { return is_constant_expression(&value); });
}

Pattern op(std::function<bool(const Op&)> accepts, std::vector<Pattern> operands) {
  return Pattern(PatternNode{
      .kind = Kind::Operator, .accepts_op = std::move(accepts), .operands = std::move(operands)});
}

Pattern op(std::string name, std::vector<Pattern> operands) {
  return op([name = std::move(name)](const Op& candidate) { return candidate.name == name; },
            std::move(operands));
}

Pattern either(std::vector<Pattern> alternatives) {
  return Pattern(PatternNode{.kind = Kind::Either, .operands = std::move(alternatives)});
}

Pattern optional_op(std::string name, const Pattern& operand, std::vector<Pattern> others) {
  others.insert(others.begin(), operand);
  return either({op(std::move(name), std::move(others)), operand});
}

Pattern maybe(const Pattern& operand) {
  return Pattern(PatternNode{.kind = Kind::Maybe, .operands = {operand}});
}

Pattern operator+(const Pattern& a, const Pattern& b) { return combined(Kind::Sum, a, b, false); }
Pattern operator-(const Pattern& a, const Pattern& b) { return combined(Kind::Sum, a, b, true); }
Pattern operator*(const Pattern& a, const Pattern& b) {
  return combined(Kind::Product, a, b, false);
}
Pattern operator/(const Pattern& a, const Pattern& b) {
  return combined(Kind::Product, a, b, true);
}

Value* Bindings::find(const Pattern& pattern) const {
  for (const auto& [node, value] : values) {
    if (node == pattern.get()) return value;
  }
  return nullptr;
}

bool match_pattern(const Pattern& pattern, Value* value, Bindings& bindings,
                   const std::function<bool()>& accept) {
  return Matcher(bindings).match(pattern, value, accept);
}

bool can_be_root(const Pattern& pattern, const Op& op) {
  const auto is_root = [&](const Pattern& operand) { return can_be_root(operand, op); };
  switch (pattern->kind) {
    case Kind::Leaf: return false;
    case Kind::Operator: return pattern->accepts_op(op);
    case Kind::Either:
    case Kind::Maybe: return std::ranges::any_of(pattern->operands, is_root);
    default: break;
  }
  const Group group = group_of(pattern->kind);
  if (op.name == group.combine || op.name == group.combine_inverse || op.name == group.invert) {
    return true;
  }
  const auto is_required = [](const Pattern& operand) { return operand->kind != Kind::Maybe; };
  return std::ranges::count_if(pattern->operands, is_required) == 1 &&
         is_root(*std::ranges::find_if(pattern->operands, is_required));
}

}  // namespace tenon
