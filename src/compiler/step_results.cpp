#include "compiler/step_results.h"

#include <algorithm>

#include "tenon/ir/op.h"

namespace tenon {
namespace {

/// A copy's own name may be that of a node.
const Value& before_copies(const Value& value) {
  const Node* producer = value.producer();
  const bool is_copy = producer != nullptr && producer->op().form == Form::Copy;
  return is_copy ? before_copies(*producer->input()) : value;
}

}  // namespace

bool StepResults::is_shown(const Value& value) const {
  if (shown_.contains(&value)) return true;
  const Node* producer = value.producer();
  if (producer == nullptr || producer->op().form != Form::View) return false;
  const Value& viewed = before_copies(*producer->input());
  return model_value_in(viewed).name == model_value_in(value).name && is_shown(viewed);
}

void StepResults::add(const Node& step, const std::function<bool(const Size&)>& is_known) {
  std::vector<Shown>& results = steps_.emplace_back();
  for (const Value* result : step.outputs()) {
    const Value& source = before_copies(*result);
    if (is_shown(source)) continue;
    shown_.insert(&source);
    const ModelValue held = model_value_in(source);
    const std::size_t count = results.size();
    if (held.name.empty()) add_named_views(*result, is_known);
    const bool is_whole =
        results.size() == count + 1 && results.back().value->type.count() == result->type.count();
    // A copy makes nothing new, so it is shown only for the sake of a name.
    if (!held.name.empty() || (!is_whole && &source == result)) results.push_back({result, held});
  }
}

void StepResults::add_named_views(const Value& value,
                                  const std::function<bool(const Size&)>& is_known) {
  for (const Use& use : value.uses()) {
    const Node& user = *use.user;
    const Form form = user.op().form;
    if ((form != Form::View && form != Form::Copy) || memory_.is_kernel(user)) continue;
    const Value& view = *user.output();
    const Layout& layout = memory_.place(&view).layout;
    if (view.region() != value.region() || !is_known(layout.offset) ||
        !std::ranges::all_of(concatenated(view.shape(), layout.strides), is_known)) {
      continue;
    }
    if (form == Form::Copy || view.name.empty()) {
      add_named_views(view, is_known);
    } else if (shown_.insert(&view).second) {
      steps_.back().push_back({&view, model_value_in(view)});
    }
  }
}

void StepResults::emit(plan::VariantT& variant, SizeProgram& sizes,
                       const std::function<plan::Operand(const Value*)>& operand) const {
  const int64_t own_slots = std::ssize(variant.slots);
  plan::ValueTableT table;
  for (const std::vector<Shown>& results : steps_) {
    auto& step = *table.steps.emplace_back(std::make_unique<plan::StepValuesT>());
    sizes.open_region();
    sizes.emit_into(step.instructions);
    for (const auto& [value, held] : results) {
      auto& entry = *step.values.emplace_back(std::make_unique<plan::ValuePlaceT>());
      entry.name = held.name;
      entry.dtype = static_cast<int>(value->dtype());
      entry.operand = std::make_unique<plan::Operand>(operand(value));
      entry.shape = sizes.slots(permuted(value->shape(), held.permutation));
      entry.strides = sizes.slots(permuted(memory_.place(value).layout.strides, held.permutation));
    }
    sizes.close_region();
  }
  table.slots.assign(variant.slots.begin() + own_slots, variant.slots.end());
  variant.slots.resize(own_slots);
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(plan::ValueTable::Pack(builder, &table));
  variant.values.assign(builder.GetBufferPointer(), builder.GetBufferPointer() + builder.GetSize());
}

}  // namespace tenon
