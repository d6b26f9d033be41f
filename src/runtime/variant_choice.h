// Finds the variant of a program that serves a run.
#pragma once

#include "runtime/sizes.h"
#include "runtime/states.h"

namespace tenon {

/// The number of the first variant that fits, whose symbols it leaves bound in `sizes`. If none
/// does, the error says why the last does not. `inputs` are by number, and null if absent.
std::size_t choose_variant(const plan::ProgramT& program, std::span<const TensorView* const> inputs,
                           const States& states, Sizes& sizes);

}  // namespace tenon
