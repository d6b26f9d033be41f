// The format in which each layer is to multiply. A back end's rules ask it, and say what each
// format means on their machine.
#pragma once

#include "tenon/compiler.h"
#include "tenon/ir/graph.h"

namespace tenon {

/// What samples have shown of each channel of a layer's input, as lists in f32.
struct ChannelStatistics {
  Tensor lowest;
  Tensor highest;
  Tensor mean;
};

struct LayerChoice {
  std::string format;
  std::string reason = {};
  /// With these, the scales of a convolution in int8 are fixed as it is compiled.
  std::optional<ChannelStatistics> input = {};
};

/// The format of a layer that stays as the model has it.
inline constexpr std::string_view as_written = "model";

class PrecisionPlan {
 public:
  /// With "auto", it leaves every layer as written until `layers` is filled in.
  explicit PrecisionPlan(const Options& options)
      : option(options.precision), kept_(options.keep_dtype) {}

  std::string option;
  // What "auto" has found.
  std::map<std::string, LayerChoice> layers;  ///< by `layer_key`
  std::optional<double> error;
  std::string outcome;

  /// Refuses any other option than those that `machine` supports.
  void require_one_of(const std::vector<std::string>& supported, std::string_view machine) const;
  /// Whether the option could give any layer this format.
  bool may_use(std::string_view format) const;
  /// For a product, attention or a table.
  std::string_view format_for(const Node& layer) const;
  const ChannelStatistics* input_of(const Node& layer) const;
  /// Whether `keep_dtype` has the name or the type of a node of the model that `node` came from.
  bool keeps(const Node& node) const;

 private:
  std::vector<std::string> kept_;
};

/// Names a layer in every variant and every compile of one model. Layers that share a key share a
/// choice.
std::string layer_key(const Node& layer);

}  // namespace tenon
