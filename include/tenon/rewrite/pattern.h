// Patterns over the graph, written like the algebra.
//
// A pattern that occurs twice must match one value. Sums and products match in any order and any
// grouping: `a * b / c` also matches `(b / c) * a` and `a * (Reciprocal(c) * b)`.
#pragma once

#include <functional>
#include <memory>

#include "tenon/ir/op.h"

namespace tenon {

struct PatternNode;

class Pattern {
 public:
  /// A constant of one element, equal to `value` as closely as its type can hold it.
  Pattern(double value);
  explicit Pattern(PatternNode node);

  const PatternNode* operator->() const { return node_.get(); }
  const PatternNode* get() const { return node_.get(); }

 private:
  std::shared_ptr<const PatternNode> node_;
};

struct PatternNode {
  enum class Kind : std::uint8_t { Leaf, Operator, Either, Maybe, Sum, Product };

  Kind kind = Kind::Leaf;
  std::function<bool(const Value&)> accepts_value;
  std::function<bool(const Op&)> accepts_op;
  /// An operator pattern without operands accepts any.
  std::vector<Pattern> operands;
  /// In a sum or product: which operands are subtracted or divided by.
  std::vector<bool> inverted;
};

Pattern any(std::function<bool(const Value&)> accepts = {});
/// A constant of one element.
Pattern scalar();
/// A constant, or a value that folding will make one.
Pattern constant();

/// The operands of a commutative operator match in either order.
Pattern op(std::string name, std::vector<Pattern> operands = {});
Pattern op(std::function<bool(const Op&)> accepts, std::vector<Pattern> operands = {});
/// The first alternative that lets the whole rule match.
Pattern either(std::vector<Pattern> alternatives);
/// `name(operand, others...)`, or just `operand`.
Pattern optional_op(std::string name, const Pattern& operand, std::vector<Pattern> others = {});
/// A term of a sum, or factor of a product, that may be missing.
Pattern maybe(const Pattern& operand);
/// The same pattern, matched as one value, so that the sum or product around it cannot regroup it.
inline Pattern whole(const Pattern& pattern) { return either({pattern}); }

Pattern operator+(const Pattern& a, const Pattern& b);
Pattern operator-(const Pattern& a, const Pattern& b);
Pattern operator*(const Pattern& a, const Pattern& b);
Pattern operator/(const Pattern& a, const Pattern& b);

/// The values that one match gave to the parts of a pattern.
struct Bindings {
  std::vector<std::pair<const PatternNode*, Value*>> values;
  /// The nodes that the pattern covers, the root first.
  std::vector<Node*> nodes;

  /// Null for a part that was not used.
  Value* find(const Pattern& pattern) const;
};

/// Tries each way in which `pattern` matches `value`, until `accept` takes one.
bool match_pattern(const Pattern& pattern, Value* value, Bindings& bindings,
                   const std::function<bool()>& accept);

/// Whether `op` can be the root of a match.
bool can_be_root(const Pattern& pattern, const Op& op);

}  // namespace tenon
