// Checking a node against its operator's signature, and the helpers that inference shares.
#include <algorithm>

#include "support/error.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

void check_inputs(const Node& node) {
  const Op& op = node.op();
  const std::size_t count = node.inputs().size();
  if (count < op.min_inputs || count > op.max_inputs) {
    fail("{} cannot take {} inputs", op.name, count);
  }
  for (std::size_t i = 0; i < count; ++i) {
    const InputSpec& spec = op.input(i);
    const DType dtype = node.input(i)->dtype();
    if (spec.same_as && node.input(*spec.same_as)->dtype() != dtype) {
      fail("input {} of {} has type {}; allowed: {}, the type of {}", spec.name, op.name,
           name_of(dtype), name_of(node.input(*spec.same_as)->dtype()),
           op.input(*spec.same_as).name);
    }
    if (!spec.allowed.contains(dtype)) {
      fail("input {} of {} has type {}; allowed: {}", spec.name, op.name, name_of(dtype),
           spec.allowed.str());
    }
  }
}

void check_attributes(const Node& node) {
  const Op& op = node.op();
  for (const AttributeSpec& spec : op.attributes) {
    const Attribute* value = node.attributes.find(spec.name);
    if (value == nullptr) fail("{} needs the attribute {}", op.name, spec.name);
    if (value->index() != static_cast<std::size_t>(spec.kind)) {
      fail("attribute {} of {} is of the wrong kind", spec.name, op.name);
    }
  }
  for (const auto& [name, value] : node.attributes.entries()) {
    if (std::ranges::find(op.attributes, name, &AttributeSpec::name) == op.attributes.end()) {
      fail("{} has no attribute {}", op.name, name);
    }
  }
}

/// Whether `clipped` is `min(size, limit)` for a limit above 1, which is 1 only when `size` is.
bool is_clipped(const Size& clipped, const Size& size) {
  const int64_t limit = clipped.range().max;
  return limit > 1 && clipped == min(size, limit);
}

}  // namespace

void Inference::add_check(Check check) {
  if (check.condition.is_impossible()) throw Error(check.message.str());
  checks.push_back(std::move(check));
}

Shape Inference::broadcast(const Shape& x, const Shape& y, const Type& a, const Type& b) {
  if (x == y) return x;
  Shape shape(std::max(x.size(), y.size()));
  for (std::size_t back = 1; back <= shape.size(); ++back) {
    const Size p = back <= x.size() ? x[x.size() - back] : 1;
    const Size q = back <= y.size() ? y[y.size() - back] : 1;
    Size& size = shape[shape.size() - back];
    Condition fits = equals(p, q);
    if (is_clipped(p, q) || is_clipped(q, p)) {
      size = is_clipped(p, q) ? q : p;
    } else {
      size = tenon::broadcast(p, q);
      fits = either(either(equals(p, 1), equals(q, 1)), fits);
    }
    require(fits, "cannot broadcast {} with {}", a, b);
  }
  return shape;
}

Shape Inference::broadcast_inputs() {
  Type so_far = type(0);
  for (std::size_t i = 1; i < node.inputs().size(); ++i) {
    so_far.shape = broadcast(so_far.shape, shape(i), so_far, type(i));
  }
  return so_far.shape;
}

Inference infer(const Node& node) {
  check_inputs(node);
  check_attributes(node);
  if (node.regions().size() != node.op().region_count) {
    fail("{} cannot take {} regions", node.op().name, node.regions().size());
  }
  Inference inference(node);
  node.op().infer(inference);
  for (const Type& type : inference.results) {
    check_rank(type.rank());
    for (const Size& size : type.shape) {
      inference.require(at_most(0, size), "the result {} has a negative size", type);
    }
    static_cast<void>(type.bytes());  // refuses a size that overflows
  }
  return inference;
}

}  // namespace tenon
