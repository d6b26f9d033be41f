// `GraphBuilder`, and compiling what it has built.
#pragma once

#include <nanobind/nanobind.h>

namespace tenon {

void bind_builder(nanobind::module_& module);

}  // namespace tenon
