// `Model::memory_needed`, which needs neither a session nor the device that the model runs on.
#pragma once

#include "runtime/loaded_model.h"

namespace tenon {

/// For a model that is split, each figure is the largest rank's. It may throw `MissingVariant`.
MemoryNeeded memory_needed_by(const LoadedModel& file, std::size_t graph,
                              const InputShapes& shapes);

}  // namespace tenon
