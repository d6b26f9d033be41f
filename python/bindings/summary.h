// What an ONNX model declares, read without compiling it.
#pragma once

#include <nanobind/nanobind.h>

namespace tenon {

void bind_summary(nanobind::module_& module);

}  // namespace tenon
