// Options as data, by the names that they have in Python.
#pragma once

#include "codegen/digest.h"
#include "tenon/compiler.h"

namespace tenon {

/// Reads a JSON object of any options but `constants`.
Options options_from_json(std::string_view text);

/// Adds every option that shapes the compiled file.
void add_options(Digest& digest, const Options& options);

}  // namespace tenon
