#include "compiler/emit_collective.h"

#include <algorithm>
#include <array>

#include "memory/partition.h"

namespace tenon {
namespace {

struct KindNames {
  std::string_view op;
  std::string_view step;
  plan::CollectiveKind kind;
};

const KindNames& names_of(const Node& node) {
  using enum plan::CollectiveKind;
  static constexpr auto all = std::to_array<KindNames>({
      {"AllReduce", "all_reduce", AllReduce},
      {"AllGather", "all_gather", AllGather},
      {"ReduceScatter", "reduce_scatter", ReduceScatter},
      {"Broadcast", "broadcast", Broadcast},
  });
  return *std::ranges::find_if(all, [&](const KindNames& names) { return node.is(names.op); });
}

plan::Reduction reduction_named(const std::string& name) {
  using enum plan::Reduction;
  static const std::map<std::string, plan::Reduction> all{
      {"sum", Sum}, {"max", Max}, {"min", Min}, {"prod", Prod}};
  return all.at(name);
}

plan::AddressBinding recorded(Binding binding) {
  if (is_persistent(binding)) return plan::AddressBinding::Persistent;
  return binding == Binding::RefreshedGraph ? plan::AddressBinding::Refreshed
                                            : plan::AddressBinding::Plain;
}

}  // namespace

std::unique_ptr<plan::CollectiveCallT> emit_collective(const Node& node, SizeProgram& sizes,
                                                       const std::set<std::string>& agreed) {
  auto call = std::make_unique<plan::CollectiveCallT>();
  call->kind = names_of(node).kind;
  if (node.attributes.find("op") != nullptr)
    call->reduction = reduction_named(node.attributes.text("op"));
  if (node.attributes.find("root") != nullptr)
    call->root = static_cast<int>(node.attributes.integer("root"));
  call->dtype = static_cast<int>(node.input()->dtype());
  call->binding = recorded(binding_of(node));
  call->node = node.label();

  const Size count =
      (call->kind == plan::CollectiveKind::AllGather ? node.input() : node.output())->type.count();
  call->count = sizes.slot(count);
  std::set<std::string> symbols;
  collect_symbols(count, symbols);
  call->is_count_late = !std::ranges::includes(agreed, symbols);
  return call;
}

std::string kind_of_collective(const Node& node) { return std::string(names_of(node).step); }

}  // namespace tenon
