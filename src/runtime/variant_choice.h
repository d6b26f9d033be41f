// Finds the variant of a program that serves a run.
#pragma once

#include "runtime/sizes.h"
#include "runtime/states.h"

namespace tenon {

/// A run needs ranks that no variant has. Nothing has been written yet.
class MissingVariant : public Error {
 public:
  explicit MissingVariant(InputShapes shapes);
  /// Of the run's inputs and state, unless the model fixes them.
  const InputShapes& shapes() const { return *shapes_; }

 private:
  std::shared_ptr<const InputShapes> shapes_;  // so that copying the error cannot fail
};

/// The number of the first variant that fits, whose symbols it leaves bound in `sizes`. If none
/// does, the error says why the last with the run's ranks does not. `inputs` are by number, and
/// null if absent.
std::size_t choose_variant(const plan::ProgramT& program, std::span<const TensorView* const> inputs,
                           const States& states, Sizes& sizes);

}  // namespace tenon
