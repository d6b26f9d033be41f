#include "runtime/variant_supply.h"

#include <algorithm>

#include "runtime/replacement.h"
#include "support/error.h"

namespace tenon {
namespace {

constexpr std::size_t max_added_variants = 64;

}  // namespace

VariantSupply::VariantSupply(VariantSupply& original, const Views& weights) {
  {
    const std::scoped_lock turn(original.compiling_);
    compile_ = original.compile_;
    added_ = original.added_;
    weights_ = original.weights_;
    newest_ = original.newest();
  }
  newest_ = with_weights(*newest_, weights);
  for (const auto& [name, value] : weights)
    weights_[name] = Tensor::copy_of(std::get<TensorView>(value));
}

bool VariantSupply::is_of_use_to(const Model& model) {
  const plan::ProgramT& program = *model.loaded_->program;
  if (program.job) return false;  // its ranks must all run one file
  return program.lacks_variants ||
         std::ranges::any_of(program.other_graphs, &plan::ProgramT::lacks_variants);
}

void VariantSupply::attach(Model& model, Compile compile) {
  model.supply_ = std::make_shared<VariantSupply>(model.loaded_, std::move(compile));
}

VariantSupply::File VariantSupply::newest() const {
  const std::scoped_lock lock(files_);
  return newest_;
}

const LoadedModel& VariantSupply::keep_newest() {
  const std::scoped_lock lock(files_);
  if (kept_.empty() || kept_.back() != newest_) kept_.push_back(newest_);
  return *newest_;
}

VariantSupply::File VariantSupply::after(const LoadedModel& tried, const MissingVariant& missing) {
  const std::scoped_lock turn(compiling_);
  if (File file = newest(); file.get() != &tried) return file;
  ensure(std::ranges::count(added_, missing.shapes()) == 0,
         "a variant does not fit the run that it was compiled for");
  if (added_.size() == max_added_variants)
    fail("runs have added {} variants to the model, which is the limit", max_added_variants);
  std::vector<InputShapes> runs = added_;
  runs.push_back(missing.shapes());
  File file = compile_(runs).loaded_;
  Views weights;
  for (const auto& [name, tensor] : weights_) weights[name] = tensor.view();
  if (!weights.empty()) file = with_weights(*file, weights);
  // Another GPU may be this thread's current one.
  if (file->location != tried.location) throw MissingVariant(missing);
  added_ = std::move(runs);
  const std::scoped_lock lock(files_);
  return newest_ = std::move(file);
}

}  // namespace tenon
