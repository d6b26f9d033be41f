#include "runtime/variant_choice.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

bool fits(const plan::VariantT& variant, const plan::ProgramT& program,
          std::span<const TensorView* const> inputs, const States& states, Sizes& sizes) {
  const bool must_fit = &variant == program.variants.back().get();
  sizes.start(variant);
  auto unclaimed = std::ssize(inputs) - std::count(inputs.begin(), inputs.end(), nullptr);
  for (const auto& binding : variant.bindings) {
    const plan::InputT& input = *program.inputs[binding->input];
    const TensorView* view = inputs[binding->input];
    if (view != nullptr) --unclaimed;
    const std::vector<int64_t>& kept =
        input.is_state ? states[binding->input].shape : input.default_shape;
    const std::vector<int64_t>& shape = view != nullptr ? view->shape : kept;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      int64_t& size = sizes[binding->shape[axis]];
      if (binding->binds[axis]) size = shape[axis];
      if (size == shape[axis]) continue;
      if (!must_fit) return false;
      fail("input {}: {} is {} here, and {} before{}", quote(input.name), input.shape[axis]->name,
           shape[axis], size, program.limitation);
    }
  }
  sizes.compute(variant.entry);
  const auto holds = [&](int violation) { return sizes[violation] == 0; };
  if (unclaimed == 0 && std::ranges::all_of(variant.assumptions, holds)) return true;
  if (must_fit) fail("the model cannot run with these sizes{}", program.limitation);
  return false;
}

}  // namespace

std::size_t choose_variant(const plan::ProgramT& program, std::span<const TensorView* const> inputs,
                           const States& states, Sizes& sizes) {
  std::size_t number = 0;
  while (!fits(*program.variants[number], program, inputs, states, sizes)) ++number;
  return number;
}

}  // namespace tenon
