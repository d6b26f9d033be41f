// From the graphs that a caller names to the models that the importer reads.
#pragma once

#include "compiler/sources.h"
#include "tenon/graph.h"

namespace tenon {

/// Later changes to a `Graph` do not reach its file.
std::vector<NamedFile> files_of(const std::vector<NamedGraph>& graphs, const Options& options = {});

}  // namespace tenon
