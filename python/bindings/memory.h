// Dense arrays that their user places and moves, in the host's memory or a GPU's. An element type
// is given by its name, such as "f32", and a place by a GPU's number or None.
#pragma once

#include <nanobind/nanobind.h>

namespace tenon {

void bind_memory(nanobind::module_& module);

}  // namespace tenon
