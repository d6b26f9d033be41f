// The compile cache: a folder of .tenon files, named by a digest of all that went into them.
//
// An entry appears by a rename and is never changed, so processes share the folder without locks.
// The cache only ever saves time: whatever goes wrong with it, the model is compiled instead.
#pragma once

#include "compiler/sources.h"

namespace tenon {

Model compile_through_cache(std::span<NamedFile> graphs, const Options& options,
                            const std::function<Model()>& compile);

}  // namespace tenon
