// From an ONNX model to a typed graph. Nothing after this sees an opset or a function call.
#pragma once

#include <functional>

#include "frontends/onnx/model_file.h"
#include "tenon/ir/op.h"

namespace tenon::onnx {

struct ImportOptions {
  std::map<std::string, int64_t> dims;
  std::map<std::string, Ints> shapes;
  std::map<std::string, Tensor> constants;
  /// The values to return; the model's own outputs if empty.
  std::vector<std::string> outputs;
  /// Inputs that never become constants, even if they have a default.
  std::set<std::string> required_inputs;
  /// How many ranks run the model, or 0 if only a run can tell.
  int ranks = 0;
  /// Import for the runs that the model's author had in mind: dimensions with one label are equal,
  /// defaults are not overridden, and a computed Reshape size is not a 0 that means "copy".
  bool expected_case = false;
  /// Computes a value that depends on constants alone, and gives nothing for any other.
  std::function<std::optional<Tensor>(Value*)> evaluate;
};

struct Imported {
  Graph graph;
  /// Whether the graph leaves out some runs that the model allows. It then serves a run only if
  /// every input is its own, every symbol gets one value, and `assumptions` hold.
  bool is_specialised = false;
  std::vector<Condition> assumptions;
};

Imported import_model(ModelFile& file, const Registry& ops, const ImportOptions& options);

}  // namespace tenon::onnx
