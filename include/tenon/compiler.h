// Compiling models from files.
#pragma once

#include <functional>

#include "tenon/runtime.h"

namespace tenon {

/// A stage of the compiler that has just run.
struct StageEvent {
  std::string_view name;
  double seconds;
  /// The graph, in its text form.
  std::function<std::string()> dump;
};

/// In `donate`, `alias` and `state`, a `*` matches the same text on both sides.
struct Options {
  /// 0 for the CPUs that affinity and the cgroup quota allow.
  int threads = 0;
  /// Looks in the compile cache first, and leaves the result there.
  bool cache = false;
  /// Fixes symbolic sizes, by their names.
  std::map<std::string, std::int64_t> dims;
  /// Fixes the shapes of inputs.
  std::map<std::string, std::vector<std::int64_t>> shapes;
  /// The input shapes of runs that the file must serve, where they decide a rank. They fix no size.
  std::vector<InputShapes> variants;
  /// Fixes the values of inputs.
  std::map<std::string, Tensor> constants;
  /// The values to return, inner ones too. Empty for the model's own outputs.
  std::vector<std::string> outputs;
  /// From an output to an axis of which only the last position is computed. It stays, at size 1.
  std::map<std::string, std::int64_t> last;
  /// "native", "x86-64-v3", "x86-64-v4", "aarch64" or an LLVM CPU name; or several, with commas
  /// between, of which `load` takes the best that the CPU can run.
  std::string target = "native";
  /// "model" for the model's own types; "bf16", "int8" or "int4" for the operands of products; or
  /// "auto" for the fastest mix that keeps within `max_error` on `samples`.
  std::string precision = "model";
  /// Real inputs, each as for a run.
  std::vector<std::map<std::string, Tensor>> samples;
  /// The relative RMS error that "auto" allows in each float output.
  double max_error = 0.01;
  /// The name of an input [batch, length]. Positions where it is 0 are not computed, and are 0 in
  /// the outputs.
  std::string skip_padding;
  /// What a language model keeps its keys and values in: "f16", "int8" or "f32".
  std::string kv_cache = "f16";
  /// Operator types or node names whose operands and results are rounded even in a fused kernel.
  std::vector<std::string> keep_dtype;
  /// Allows dropping the rounding of the model's own casts between float types.
  bool relax_casts = false;
  /// Inputs that the model may overwrite.
  std::vector<std::string> donate;
  /// From an output to the input in whose buffer it is left.
  std::map<std::string, std::string> alias;
  /// From an output to the input that a session feeds it to in the next run.
  std::map<std::string, std::string> state;
  /// Names or patterns of the initializers that `Model::with_weights` may replace.
  std::vector<std::string> replaceable;
  /// The number of MPI ranks that the weights are split over. A model with collectives of its own
  /// is not split further.
  int shards = 1;
  /// Has the collectives of a static graph use the caller's buffers, in place of staging copies.
  bool refresh_addresses = false;
  /// At 0 nothing is fused, every copy is kept and no buffer is reused.
  int opt_level = 1;
  /// Stages and rules to switch off, by name.
  std::vector<std::string> disable;
  /// The paths of shared libraries that add operators and rules. See tenon/plugin.h.
  std::vector<std::string> plugins;
  std::function<void(const StageEvent&)> on_stage;
  /// Hears what "auto" is doing, as a line of text.
  std::function<void(std::string_view)> on_progress;
};

/// `path` names an ONNX model, a GGUF file or a Hugging Face folder.
Model compile(const std::string& path, const Options& options = {});
/// A model given as bytes cannot have external data.
Model compile(std::span<const std::byte> onnx, const Options& options = {});

}  // namespace tenon
