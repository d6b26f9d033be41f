// From an ONNX model to a typed graph. Nothing after this sees an opset or a function call.
#pragma once

#include <functional>

#include "frontends/onnx/assumptions.h"
#include "frontends/onnx/model_file.h"
#include "tenon/ir/op.h"

namespace tenon::onnx {

/// Stands in an `Example` for a size that the importer may guess.
inline constexpr int64_t open_size = -1;

/// A run, or as much as is known of one. Its ranks are the ones that the graph gets.
struct Example {
  std::map<std::string, Ints> shapes;
  /// For the first open size of each input.
  int64_t leading_size = open_size;
};

/// The runs that one graph is to serve.
struct Case {
  Example example;
  /// Only those that the model's author had in mind: dimensions with one label are equal, defaults
  /// are not overridden, and a computed Reshape size is not a 0 that means "copy".
  bool is_expected = false;
  /// All variants must hand their outputs over in the same parts. These come with their rank.
  std::set<std::string> outputs_with_rank;
  /// Whether others may too. If not, a run fails unless those have their highest rank.
  bool may_add_to_those = true;
  /// Gives each size that the example leaves open and that a rank follows from.
  std::function<int64_t(int64_t likely)> guess;
};

struct ImportOptions {
  std::map<std::string, int64_t> dims;
  std::map<std::string, Ints> shapes;
  std::map<std::string, Tensor> constants;
  /// The values to return; the model's own outputs if empty.
  std::vector<std::string> outputs;
  /// Those of them that must not vary in rank. A run fails unless they have their highest.
  std::set<std::string> outputs_of_one_rank;
  /// Inputs that never become constants, even if they have a default.
  std::set<std::string> required_inputs;
  /// Those of them that a session keeps.
  std::set<std::string> states;
  /// How many ranks run the model, or 0 if only a run can tell.
  int ranks = 0;
  Case served;
  /// Computes a value that depends on constants alone, and gives nothing for any other.
  std::function<std::optional<Tensor>(Value*)> evaluate;
  /// Gives a value to stand for an initializer, or null to have it as a constant.
  std::function<Value*(Builder&, Text name)> stand_in;
};

struct Imported {
  IrGraph graph;
  /// Whether the graph leaves out some runs that the general case would serve. It serves a run only
  /// if every input is its own, every symbol gets one value, and `assumptions` hold.
  bool is_specialised = false;
  Assumptions assumptions;
};

Imported import_model(ModelFile& file, const Registry& ops, const ImportOptions& options);

}  // namespace tenon::onnx
