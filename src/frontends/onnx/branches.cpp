#include "frontends/onnx/branches.h"

#include <algorithm>

#include "ops/control_flow.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// Whether the two can be one result of an If, and its users would still know the rank.
bool ranks_agree(const Value* yes, const Value* no) {
  const Kind a = kind_of(yes);
  const Kind b = kind_of(no);
  return a.ranks != Kind::Ranks::One || b.ranks != Kind::Ranks::One ||
         a.shape.size() == b.shape.size();
}

/// Not zero where `condition` holds.
Size truth_of(const Condition& condition) {
  const Atom* choice = condition.violation.as_atom();
  const bool is_negation = choice != nullptr && choice->kind == Atom::Kind::IfZero &&
                           choice->operands[1] == 1 && choice->operands[2] == 0;
  return is_negation ? choice->operands[0] : if_zero(condition.violation, 1, 0);
}

}  // namespace

Terms import_subgraph(Scope& scope, Builder& builder, const GraphProto& graph, const Terms& inputs,
                      const std::optional<Size>& iteration) {
  if (graph.inputs.size() != inputs.size()) {
    fail("the subgraph takes {} inputs, not {}", graph.inputs.size(), inputs.size());
  }
  Scope inner(scope, graph, builder.region(), iteration);
  for (std::size_t i = 0; i < inputs.size(); ++i) inner.define(graph.inputs[i].name, inputs[i]);
  return terms_of(builder, inner.run(output_names(graph)));
}

Branches::Branches(Builder& builder, Condition condition)
    : builder_(builder),
      condition_(std::move(condition)),
      regions_{std::make_unique<Region>(&builder.region()),
               std::make_unique<Region>(&builder.region())} {}

bool Branches::try_side(const Import& state, int side, const std::function<void()>& import) try {
  import();
  return true;
} catch (const InternalError&) {
  throw;
} catch (const Error& error) {
  if (state.nodes_left < 0) throw;  // the fault is the whole model's
  builder_.require({side == 0 ? equals(truth_of(condition_), 0) : condition_,
                    Message("{}", std::string_view(error.what()))});
  return false;
}

/// Makes both branches return the same plain parts, and says what those are the parts of.
std::vector<Kind> Branches::return_parts() {
  const std::vector<Value*>& yes = region(0).results();
  const std::vector<Value*>& no = region(1).results();
  if (yes.size() != no.size()) fail("the branches have {} and {} results", yes.size(), no.size());
  std::vector<Kind> kinds;
  for (std::size_t i = 0; i < yes.size(); ++i)
    kinds.push_back(common_kind(kind_of(yes[i]), kind_of(no[i])));
  for (const auto& region : regions_) {
    Builder inner(builder_.graph(), region->yield(), builder_.origins());
    set_results(*region, parts_of(terms_of(inner, region->results()), kinds));
  }
  return kinds;
}

Terms Branches::finish() && {
  const std::vector<Kind> kinds = return_parts();
  auto made = std::make_unique<Node>(builder_.graph().ops().at("If"), std::span<Value*>());
  for (auto& region : regions_) made->add_region(std::move(region));
  Shape binds(late_dimension_count(made->region(0), made->region(1)));
  for (Size& symbol : binds) symbol = builder_.graph().new_symbol("chosen", {0, INT64_MAX});
  made->attributes = {{"condition", truth_of(condition_)}, {"binds", binds}};
  return from_parts(terms_of(builder_, builder_.insert(std::move(made)).outputs()), kinds);
}

Terms lift_if(Call& node) {
  Builder& builder = node.builder();
  const Condition condition = non_zero(node.size(cast(node.input(), DType::Bool)));
  const std::array graphs{&node.graph("then_branch"), &node.graph("else_branch")};
  const auto import = [&](Builder& into, int side) {
    return import_subgraph(node.scope(), into, *graphs.at(side), {});
  };
  const auto import_decided = [&] { return import(builder, node.decide(condition) ? 0 : 1); };
  if (condition.violation.is_constant() || node.has_answer()) return import_decided();

  Branches branches(builder, condition);
  for (const int side : {0, 1}) {
    Builder inner(builder.graph(), branches.region(side).yield(), builder.origins());
    if (!branches.try_side(node.scope().import(), side,
                           [&] { set_results(inner.region(), import(inner, side)); })) {
      return import(builder, 1 - side);
    }
  }
  const std::vector<Value*>& yes = branches.region(0).results();
  const std::vector<Value*>& no = branches.region(1).results();
  if (yes.size() == no.size() && !std::ranges::equal(yes, no, ranks_agree)) return import_decided();
  return std::move(branches).finish();
}

}  // namespace tenon::onnx
