// New keys and values are computed as [batch, length, heads * size], and a cache holds them as
// [batch, heads, length, size]. No strides put the one inside the other. As one product for each
// head, they can be written straight into the cache.
#include <algorithm>

#include "backends/rules/rules.h"
#include "ir/editing.h"
#include "ir/stored.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

/// Any head may be padded to this many columns. A wider one may grow by a quarter.
constexpr int64_t free_columns = 16;

/// Whether the heads are moved to the front, and then appended to something or returned.
bool goes_to_cache(const Value* heads) {
  const auto stores = [](const Use& use) {
    return use.user->op().form == Form::Yield ||
           (use.user->is("Concat") && use.user->attributes.integer("axis") == 2);
  };
  return std::ranges::any_of(heads->uses(), [&](const Use& use) {
    return use.user->is("Transpose") && use.user->attributes.integers("perm") == Ints{0, 2, 1, 3} &&
           std::ranges::any_of(use.user->output()->uses(), stores);
  });
}

bool is_column_slice(const Node& node) {
  return node.is("Slice") && node.attributes.sizes("steps") == Shape(node.input()->rank(), 1) &&
         node.attributes.sizes("starts").back().is_constant() &&
         part(node.input()->shape(), 0, -1) == part(node.output()->shape(), 0, -1);
}

/// The operand through which a node that keeps the columns apart gets them.
Value* columns_into(const Node& node) {
  if (node.is("Reshape") || is_column_slice(node)) {
    Value* input = node.input();
    const bool keeps_columns =
        input->rank() > 1 && input->shape().back() == node.output()->shape().back();
    return keeps_columns || node.is("Slice") ? input : nullptr;
  }
  if (!node.op().is_elementwise) return nullptr;
  std::vector<Value*> varying = node.inputs();
  std::erase_if(varying, [](const Value* operand) { return is_per_column(*operand); });
  return varying.size() == 1 && varying[0]->shape() == node.output()->shape() ? varying[0]
                                                                              : nullptr;
}

/// The nodes from `flat` back to a product with a weight, or none if that would repeat work. Of a
/// joint projection's three slices, the one that remains is narrowed by `skip_unused_work`.
std::vector<const Node*> projection_behind(const Value* flat) {
  std::vector<const Node*> chain;
  for (const Value* value = flat; value != nullptr && value->producer() != nullptr;
       value = columns_into(*chain.back())) {
    const bool is_split =
        value->uses().size() <= 3 &&
        std::ranges::all_of(value->uses(), [](Use use) { return is_column_slice(*use.user); });
    if (value->rank() < 2 || value->region() != flat->region() ||
        (value->uses().size() > 1 && !is_split)) {
      break;
    }
    const Node& node = *chain.emplace_back(value->producer());
    if (!node.is("MatMul")) continue;
    if (node.input(1)->rank() == 2 && is_stored(viewed_source(node.input(1)))) return chain;
    break;
  }
  return {};
}

/// Computes what `chain` does as [heads, batch, length, size], which `shape` lists as
/// [batch, length, heads, size].
Term project_by_head(const Term& flat, const std::vector<const Node*>& chain, const Shape& shape) {
  const Size& heads = shape[2];
  const Size& size = shape[3];
  const auto by_head = [&](Value* parameter, const Size& first) {
    const Term whole = flat.term(parameter);
    if (parameter->type.count() == 1) return reshape(whole, {});
    const Size rows = product(part(whole.shape(), 0, -1));
    return move_axis(reshape(slice(whole, -1, first, heads * size), {1, rows, heads, size}), 2, 0);
  };
  const auto rebuild = [&](auto& self, std::size_t i, const Size& first) -> Term {
    const Node& node = *chain[i];
    if (node.is("Slice")) return self(self, i + 1, first + node.attributes.sizes("starts").back());
    if (node.is("Reshape")) return self(self, i + 1, first);
    std::vector<Term> operands;
    for (Value* input : node.inputs()) {
      if (node.is("MatMul") && operands.empty()) {
        operands.push_back(
            reshape(flat.term(input), {1, shape[0], shape[1], input->shape().back()}));
      } else if (!node.is("MatMul") && input == chain[i + 1]->output()) {
        operands.push_back(self(self, i + 1, first));
      } else {
        operands.push_back(by_head(input, first));
      }
    }
    const Term result = call(node.op().name, operands, node.attributes);
    result.value()->producer()->origins = node.origins;
    return result;
  };
  return rebuild(rebuild, 0, 0);
}

Rule cache_projection(const PanelWidth& panel_width) {
  const Pattern flat = any([](const Value& value) { return value.rank() > 1; });
  return Rule(op("Reshape", {flat}))
      .when([=](const Match& m) {
        const Term heads = m.root();
        return heads.rank() == 4 && constants_in(part(heads.shape(), 2)) &&
               known_at_most(2, heads.size(2)) && known_at_most(1, heads.size(3)) &&
               m[flat].size(-1) == heads.size(2) * heads.size(3) && goes_to_cache(heads) &&
               !projection_behind(m[flat]).empty();
      })
      .require("a head would leave too much of its panels empty",
               [=](const Match& m) {
                 const int64_t size = m.root().size(3).constant();
                 const int64_t padded = round_up(size, panel_width(m.root().dtype(), size));
                 return padded <= std::max(size + size / 4, free_columns);
               })
      .replace([=](const Match& m) {
        const Shape& shape = m.root().shape();
        const Term heads = project_by_head(m[flat], projection_behind(m[flat]), shape);
        // A transpose that moves only an axis of 1 would sink through the cache.
        const Term cached = shape[0] == 1 ? reshape(heads, {1, shape[2], shape[1], shape[3]})
                                          : move_axis(heads, 0, 1);
        return move_axis(cached, 1, 2);
      });
}

}  // namespace

void add_cache_projection_rules(RuleSet& rules, const PanelWidth& panel_width) {
  rules.add(Phase::Fuse, "cache_projection", [=] { return cache_projection(panel_width); });
}

}  // namespace tenon
