// Tenon's C++ interface.
//
//     const tenon::Model model = tenon::compile("model.onnx");
//     const tenon::Outputs outputs = model.run({{"x", tenon::TensorView::of(data, {1, 3})}});
//     const std::span<float> y = outputs["y"].values<float>();
#pragma once

#include "tenon/compiler.h"  // IWYU pragma: export
#include "tenon/graph.h"     // IWYU pragma: export
#include "tenon/interrupt.h"
#include "tenon/runtime.h"  // IWYU pragma: export
