// Changes to a trial's graph that let `precision="auto"` look inside it.
#pragma once

#include "backends/precision_plan.h"
#include "tenon/runtime.h"

namespace tenon {

/// A product or an attention that could run in a narrower format.
struct Layer {
  std::string key;
  /// Of the model's node, as a profile lists it.
  std::string name;
  /// Layers that read the same value have the same number.
  std::size_t input;
  /// Those that it can take, the narrowest last.
  std::vector<std::string> formats;
  /// Set if the graph returns the statistics of its input.
  bool is_watched = false;
};

/// Lists the graph's layers, and adds outputs that describe the inputs of its convolutions.
std::vector<Layer> watch_layers(IrGraph& graph, const PrecisionPlan& plan);
/// Joins what several runs of that graph have returned.
class StatisticsReader {
 public:
  void add(const Outputs& outputs);
  /// Nothing if the layer was not watched, or if it saw nothing or something that is not finite.
  std::optional<ChannelStatistics> of(const std::string& key) const;

 private:
  struct Totals {
    ChannelStatistics statistics;
    int runs = 0;
  };
  std::map<std::string, Totals> totals_;
};

/// The input that `add_switches` adds: the numbers of a first layer and of one past the last.
inline constexpr const char* switch_input = "tenon.narrow layers";
/// The layers in that range run as the plan says, and the others as they are written.
void add_switches(IrGraph& graph, const std::vector<Layer>& layers);

}  // namespace tenon
