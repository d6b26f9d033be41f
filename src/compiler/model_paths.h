// What a path may name: an ONNX model, or the files of a language model.
#pragma once

#include "frontends/onnx/model_file.h"
#include "tenon/compiler.h"

namespace tenon {

onnx::ModelFile open_model_file(const std::string& path, const Options& options);

}  // namespace tenon
