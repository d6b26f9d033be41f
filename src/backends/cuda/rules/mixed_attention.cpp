// Lets attention in f32 read 16-bit operands as they lie, and multiply on the tensor cores where
// the model or `precision="bf16"` allows it.
#include <algorithm>

#include "backends/cuda/rules/rules.h"
#include "ir/editing.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;

/// Q, K and V, which the masks follow.
constexpr int multiplied_operands = 3;

/// Whether `holds` is true of every use of the value and of its views.
bool each_reader(const Value* value, const std::function<bool(const Use&)>& holds) {
  return std::ranges::all_of(value->uses(), [&](const Use& use) {
    return use.user->op().form == Form::View ? each_reader(use.user->output(), holds) : holds(use);
  });
}

bool is_cast_to(const Use& use, DType dtype) {
  return use.user->is("Cast") && use.user->output()->dtype() == dtype;
}

Term source_of(const Term& x) { return x.term(viewed_source(x)); }

/// Whether the kernel that computes `source` could store it as bf16 instead. Of anything else, and
/// above all of a cache, a rounded copy would cost a pass over the whole.
bool is_free_to_round(const Value* source, const Node& attention) {
  const Node* producer = source->producer();
  if (producer == nullptr || producer->parent() != attention.parent()) return false;
  const bool is_computed =
      producer->op().form == Form::Element || producer->op().form == Form::Family;
  return is_computed && each_reader(source, [](const Use& use) {
           return is_cast_to(use, BF16) ||
                  (use.user->op().family == "attention" && use.operand < multiplied_operands);
         });
}

DType narrow_type(const Term& x) { return before_widening(source_of(x)).dtype(); }

/// Rounding the weights does no harm to a result that is itself rounded as coarsely.
DType product_type(const Match& m, bool allows_bf16) {
  const std::vector<Term> operands = m.operands();
  const DType narrow = narrow_type(operands[0]);
  const bool is_narrow_throughout =
      narrow != F32 && narrow_type(operands[1]) == narrow && narrow_type(operands[2]) == narrow &&
      (allows_bf16 ||
       each_reader(m.root(), [&](const Use& use) { return is_cast_to(use, narrow); }));
  if (is_narrow_throughout) return narrow;
  return allows_bf16 ? BF16 : F32;
}

Rule mixed_attention(const PrecisionPlan& plan) {
  const auto allows_bf16 = [=](const Match& m) {
    return plan.format_for(m.root_node()) == "bf16" && !plan.keeps(m.root_node());
  };
  return Rule(either({op("Attention"), op("CachedAttention")}))
      .when([=](const Match& m) {
        const auto is_narrow = [](const Term& x) { return narrow_type(x) != F32; };
        const std::vector<Term> operands = m.operands();
        return m.root().dtype() == F32 &&
               (allows_bf16(m) ||
                std::ranges::any_of(std::span(operands).first(multiplied_operands), is_narrow));
      })
      .replace([=](const Match& m) {
        const DType products = product_type(m, allows_bf16(m));
        std::vector<Term> operands = m.operands();
        for (Term& x : std::span(operands).first(multiplied_operands)) {
          const Term source = before_widening(source_of(x));
          const bool rounds =
              products == BF16 && source.dtype() == F32 && is_free_to_round(source, m.root_node());
          x = viewed_like(x, rounds ? cast(source, BF16) : source);
        }
        Attributes attributes = m.root_node().attributes;
        attributes.set("products", products);
        return call("Mixed" + m.root_node().op().name, operands, std::move(attributes));
      });
}

}  // namespace

void add_mixed_attention_rules(RuleSet& rules, const PrecisionPlan& plan) {
  rules.add(Phase::Tune, "mixed_attention", [=] { return mixed_attention(plan); });
}

}  // namespace tenon
