#include "runtime/replacement.h"

#include <algorithm>
#include <cstring>

#include "runtime/ports.h"
#include "runtime/variant_supply.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"
#include "tenon/support/shape.h"

namespace tenon {
namespace {

using NamedWeights = std::map<std::string_view, const plan::NamedWeightT*>;

bool is_as_assumed(const plan::NamedWeightT& weight, const Shard& shard, const std::byte* value) {
  return std::memcmp(value, shard.weight_at(weight.assumed_offset),
                     byte_count(static_cast<DType>(weight.dtype), weight.shape)) == 0;
}

void check_weight(const NamedWeights& known, const Shard& shard, const std::string& name,
                  const ValueView& value) {
  const auto found = known.find(name);
  if (found == known.end())
    fail("the model has no replaceable weight {}; the option `replaceable` names them",
         quote(name));
  const plan::NamedWeightT& weight = *found->second;
  const auto* view = std::get_if<TensorView>(&value);
  if (view == nullptr || !view->location.is_host())
    fail("weight {} must be a tensor in the host's memory", quote(name));
  check_view(*view, "weight", name);
  const auto dtype = static_cast<DType>(weight.dtype);
  if (view->dtype != dtype || view->shape != weight.shape) {
    fail("weight {} must be {}, not {}", quote(name), type_text(dtype, weight.shape),
         type_text(view->dtype, view->shape));
  }
  if (weight.refusal.empty()) return;
  // A caller may hand over all of a model's initializers, with its shapes among them.
  if (weight.assumed_offset < 0 || !is_as_assumed(weight, shard, Tensor::copy_of(*view).data()))
    fail("{} cannot be replaced: {}", quote(name), weight.refusal);
}

/// What one call writes.
class Replacement {
 public:
  Replacement(const LoadedModel& model, const Views& given) : model_(model), given_(given) {
    for (const auto& weight : model.program->named_weights) known_[weight->name] = weight.get();
    for (const auto& [name, value] : given) check_weight(known_, model.shards[0], name, value);
    const auto is_given = [&](const auto& input) { return given.contains(input->name); };
    for (const auto& preparation : model.program->preparations) {
      if (std::ranges::any_of(preparation->program->inputs, is_given))
        preparations_.push_back(preparation.get());
    }
  }

  /// Those that earlier calls replaced too.
  ReplacedWeights run() && {
    allocate();
    for (const auto& [name, value] : given_) {
      const int64_t offset = known_.at(name)->offset;
      if (offset >= 0) copy_elements(std::get<TensorView>(value), made_.at(offset).view());
    }
    for (const plan::PreparationT* preparation : preparations_) prepare(*preparation);
    if (const auto& earlier = model_.shards[0].replaced)
      made_.insert(earlier->begin(), earlier->end());
    return std::move(made_);
  }

 private:
  /// In one mapping and in the file's order, so that a run reads them as it would the file's.
  void allocate() {
    std::map<int64_t, std::pair<DType, Ints>> types;
    for (const auto& [name, value] : given_) {
      const plan::NamedWeightT& weight = *known_.at(name);
      if (weight.offset >= 0)
        types[weight.offset] = {static_cast<DType>(weight.dtype), weight.shape};
    }
    for (const plan::PreparationT* preparation : preparations_) {
      for (std::size_t i = 0; i < preparation->offsets.size(); ++i) {
        const TensorInfo output = info_of(*preparation->program->outputs[i]);
        types[preparation->offsets[i]] = {output.dtype, sizes_of(output, -1)};
      }
    }
    Ints starts{0};
    for (const auto& [offset, type] : types)
      starts.push_back(starts.back() +
                       round_up(byte_count(type.first, type.second), buffer_alignment));
    const auto memory = std::make_shared<Mapping>(Mapping::anonymous(starts.back()));
    for (const auto& [offset, type] : types)
      made_.emplace(offset,
                    Tensor(type.first, type.second, memory->data() + starts[made_.size()], memory));
  }

  ValueView source(const std::string& name) const {
    if (const auto found = given_.find(name); found != given_.end()) return found->second;
    const plan::NamedWeightT& weight = *known_.at(name);
    return TensorView{static_cast<DType>(weight.dtype), weight.shape,
                      model_.shards[0].weight_at(weight.offset)};
  }

  void prepare(const plan::PreparationT& preparation) {
    const plan::ProgramT& program = *preparation.program;
    Views inputs;
    for (const auto& input : program.inputs) inputs[input->name] = source(input->name);
    Views out;
    for (std::size_t i = 0; i < program.outputs.size(); ++i)
      out[program.outputs[i]->name] = made_.at(preparation.offsets[i]).view();
    Model(std::make_shared<const LoadedModel>(model_.file, &program)).run(inputs, out);
  }

  const LoadedModel& model_;
  const Views& given_;
  NamedWeights known_;
  std::vector<const plan::PreparationT*> preparations_;  // that read a given weight
  ReplacedWeights made_;
};

}  // namespace

std::unique_ptr<const plan::ProgramT> without_broken_variants(
    const plan::ProgramT& program, const LoadedFile& file,
    const std::shared_ptr<const ReplacedWeights>& replaced) {
  if (program.assuming_variants == 0) return nullptr;
  const Shard shard{.weights = file.contents.weights[0], .replaced = replaced};
  const auto has_changed = [&](const auto& weight) {
    return weight->offset >= 0 && weight->assumed_offset >= 0 &&
           !is_as_assumed(*weight, shard, shard.weight_at(weight->offset));
  };
  if (std::ranges::none_of(file.choice.target->program->named_weights, has_changed)) return nullptr;
  auto rest = std::make_unique<plan::ProgramT>(program);
  rest->variants.erase(rest->variants.begin(), rest->variants.begin() + program.assuming_variants);
  return rest;
}

std::shared_ptr<const LoadedModel> with_weights(const LoadedModel& model, const Views& weights) {
  return std::make_shared<const LoadedModel>(
      model.file, nullptr,
      std::make_shared<const ReplacedWeights>(Replacement(model, weights).run()));
}

std::vector<TensorInfo> Model::replaceable_weights() const {
  std::vector<TensorInfo> all;
  for (const auto& weight : loaded_->program->named_weights) {
    if (!weight->refusal.empty()) continue;
    all.push_back({weight->name, static_cast<DType>(weight->dtype),
                   std::vector<TensorInfo::Dimension>(weight->shape.begin(), weight->shape.end())});
  }
  return all;
}

Model Model::with_weights(const Views& weights) const {
  Model changed = *this;
  if (supply_) changed.supply_ = std::make_shared<VariantSupply>(*supply_, weights);
  changed.loaded_ = supply_ ? changed.supply_->newest() : tenon::with_weights(*loaded_, weights);
  return changed;
}

}  // namespace tenon
