// tenon/generation.h, for the package tenon.language.
#pragma once

#include <nanobind/nanobind.h>

namespace tenon {

/// The module must have its `Error` already.
void bind_generation(nanobind::module_& module);

}  // namespace tenon
