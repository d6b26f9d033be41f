#include "runtime/variant_choice.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

class Choice {
 public:
  Choice(const plan::ProgramT& program, std::span<const TensorView* const> inputs,
         const States& states, Sizes& sizes)
      : program_(program), inputs_(inputs), states_(states), sizes_(sizes) {}

  bool fits(const plan::VariantT& variant) const {
    if (!takes_ranks(variant) || bind(variant).has_value()) return false;
    sizes_.compute(variant.entry);
    return takes_all_inputs(variant) && hold(variant.rank_assumptions) && hold(variant.assumptions);
  }

  [[noreturn]] void refuse() const {
    // Unless the general form could not be compiled, a new variant would serve the run.
    const bool is_limited = !program_.lacks_variants || !program_.limitation.empty();
    for (std::size_t i = is_limited ? program_.variants.size() : 0; i-- > 0;) {
      if (has_right_ranks(*program_.variants[i])) refuse_as(*program_.variants[i]);
    }
    InputShapes shapes;
    for (std::size_t i = 0; i < program_.inputs.size(); ++i) {
      const plan::InputT& input = *program_.inputs[i];
      const auto is_symbolic = [](const auto& dimension) { return dimension->size < 0; };
      if (!input.has_rank || std::ranges::any_of(input.shape, is_symbolic))
        shapes[input.name] = shape_of(i);
    }
    for (const auto& port : program_.compound_inputs) {
      if (port->item_table.empty() && port->keys.empty()) continue;
      for (const std::string& part : {port->name, port->item_table, port->keys}) shapes.erase(part);
    }
    throw MissingVariant(std::move(shapes));
  }

 private:
  /// A size that differs from an earlier one with the same symbol.
  struct Clash {
    const plan::BindingT* binding;
    std::size_t axis;
  };

  const std::vector<int64_t>& shape_of(std::size_t input) const {
    if (inputs_[input] != nullptr) return inputs_[input]->shape;
    const plan::InputT& declared = *program_.inputs[input];
    return declared.is_state ? states_[input].shape : declared.default_shape;
  }

  bool takes_ranks(const plan::VariantT& variant) const {
    return std::ranges::all_of(variant.bindings, [&](const auto& binding) {
      return binding->shape.size() == shape_of(binding->input).size();
    });
  }

  std::optional<Clash> bind(const plan::VariantT& variant) const {
    sizes_.start(variant);
    std::optional<Clash> clash;
    for (const auto& binding : variant.bindings) {
      const std::vector<int64_t>& shape = shape_of(binding->input);
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        int64_t& size = sizes_[binding->shape[axis]];
        if (binding->binds[axis]) size = shape[axis];
        if (size != shape[axis] && !clash) clash = Clash{binding.get(), axis};
      }
    }
    return clash;
  }

  bool takes_all_inputs(const plan::VariantT& variant) const {
    const auto is_given = [&](const auto& binding) { return inputs_[binding->input] != nullptr; };
    return std::ranges::count_if(variant.bindings, is_given) ==
           std::ssize(inputs_) - std::count(inputs_.begin(), inputs_.end(), nullptr);
  }

  bool hold(const std::vector<int>& violations) const {
    return std::ranges::all_of(violations, [&](int slot) { return sizes_[slot] == 0; });
  }

  bool has_right_ranks(const plan::VariantT& variant) const {
    if (!takes_ranks(variant)) return false;
    if (bind(variant)) return true;
    sizes_.compute(variant.entry);
    return hold(variant.rank_assumptions);
  }

  [[noreturn]] void refuse_as(const plan::VariantT& variant) const {
    const std::optional<Clash> clash = bind(variant);
    if (!clash) fail("the model cannot run with these sizes{}", program_.limitation);
    const auto [binding, axis] = *clash;
    const plan::InputT& input = *program_.inputs[binding->input];
    fail("input {}: {} is {} here, and {} before{}", quote(input.name), input.shape[axis]->name,
         shape_of(binding->input)[axis], sizes_[binding->shape[axis]], program_.limitation);
  }

  const plan::ProgramT& program_;
  std::span<const TensorView* const> inputs_;
  const States& states_;
  Sizes& sizes_;
};

/// As JSON, which is also how Python writes it.
std::string shapes_text(const InputShapes& shapes) {
  return join(shapes, ", ", [](const auto& entry) {
    return fmt::format("{}: [{}]", quote(entry.first),
                       join(entry.second, ", ", [](int64_t n) { return std::to_string(n); }));
  });
}

}  // namespace

MissingVariant::MissingVariant(InputShapes shapes)
    : Error(fmt::format("these shapes lead to ranks that the model was not compiled for; compile "
                        "it again with {{{}}} in the `variants` option (--variant)",
                        shapes_text(shapes))),
      shapes_(std::make_shared<const InputShapes>(std::move(shapes))) {}

std::size_t choose_variant(const plan::ProgramT& program, std::span<const TensorView* const> inputs,
                           const States& states, Sizes& sizes) {
  const Choice choice(program, inputs, states, sizes);
  for (std::size_t number = 0; number < program.variants.size(); ++number) {
    if (choice.fits(*program.variants[number])) return number;
  }
  choice.refuse();
}

}  // namespace tenon
