// Giving a loaded model other weights. The file stays as it is: the new model has a table of the
// weights that stand in for the file's, and the file's own programs prepare them.
#pragma once

#include "runtime/loaded_model.h"

namespace tenon {

/// A copy of one of the file's programs, without the variants that assume a value which a weight no
/// longer has. Null if there are none.
std::unique_ptr<const plan::ProgramT> without_broken_variants(
    const plan::ProgramT& program, const LoadedFile& file,
    const std::shared_ptr<const ReplacedWeights>& replaced);

/// `model` is a file's first graph.
std::shared_ptr<const LoadedModel> with_weights(const LoadedModel& model, const Views& weights);

}  // namespace tenon
