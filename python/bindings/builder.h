// `Graph`, and `GraphBuilder` for the PyTorch front end.
#pragma once

#include <nanobind/nanobind.h>

namespace tenon {

void bind_builder(nanobind::module_& module);

}  // namespace tenon
