// The compile cache: a folder of .tenon files, named by a digest of all that went into them.
//
// An entry appears by a rename and is never changed, so processes share the folder without locks.
// The cache only ever saves time: whatever goes wrong with it, the model is compiled instead.
#pragma once

#include "codegen/digest.h"
#include "tenon/compiler.h"

namespace tenon {

/// Adds to a key whatever tells a model from all others.
using AddSources = std::function<void(Digest&)>;

Model compile_through_cache(const AddSources& add_sources, const Options& options,
                            const std::function<Model()>& compile);

}  // namespace tenon
