// A lifter turns one ONNX operator, at any opset, into Tenon's operators. Each family has a file
// under lift/.
#pragma once

#include <functional>
#include <map>

#include "frontends/onnx/call.h"

namespace tenon::onnx {

inline constexpr int64_t newest_opset = 29;

using Lifter = std::function<Terms(Call&)>;

class Lifters {
 public:
  /// `name` has its domain in front, unless that is the default one: "ai.tenon.TensorMove".
  /// `lift` returns a `Term`, or `Terms` if there are several outputs.
  template <class Lift>
  void add(const std::string& name, const Lift& lift) {
    table_[name] = [lift = std::decay_t<Lift>(lift)](Call& node) { return Terms{lift(node)}; };
  }
  /// For operators that Tenon defines just as ONNX does.
  void add_unchanged(std::initializer_list<const char*> names);
  const std::map<std::string, Lifter>& table() const { return table_; }

 private:
  std::map<std::string, Lifter> table_;
};

const Lifters& all_lifters();

/// The name by which `Lifters` knows the node's operator.
std::string qualified_name(const NodeProto& node);

/// Empty if the operator is not supported. An operator that `ops` defines under its domain and name
/// needs no lifter.
Lifter find_lifter(const NodeProto& node, const Registry& ops);

void add_elementwise_lifters(Lifters& lifters);
void add_cast_lifters(Lifters& lifters);
void add_language_lifters(Lifters& lifters);
void add_quantised_lifters(Lifters& lifters);
void add_packed_lifters(Lifters& lifters);
void add_microsoft_lifters(Lifters& lifters);
void add_microsoft_quantised_lifters(Lifters& lifters);
void add_microsoft_attention_lifters(Lifters& lifters);
void add_shape_lifters(Lifters& lifters);
void add_indexing_lifters(Lifters& lifters);
void add_reduction_lifters(Lifters& lifters);
void add_normalisation_lifters(Lifters& lifters);
void add_gradient_lifters(Lifters& lifters);
void add_collective_lifters(Lifters& lifters);
void add_requirement_lifters(Lifters& lifters);
void add_matmul_lifters(Lifters& lifters);
void add_window_lifters(Lifters& lifters);
void add_activation_lifters(Lifters& lifters);
void add_resize_lifters(Lifters& lifters);
void add_sampling_lifters(Lifters& lifters);
void add_selection_lifters(Lifters& lifters);
void add_signal_lifters(Lifters& lifters);
void add_einsum_lifters(Lifters& lifters);
void add_recurrent_lifters(Lifters& lifters);
void add_training_lifters(Lifters& lifters);
void add_random_lifters(Lifters& lifters);
void add_ml_lifters(Lifters& lifters);
void add_estimator_lifters(Lifters& lifters);
void add_string_lifters(Lifters& lifters);
void add_flex_attention_lifters(Lifters& lifters);
void add_paged_attention_lifters(Lifters& lifters);
void add_gguf_lifters(Lifters& lifters);
void add_sequence_lifters(Lifters& lifters);
void add_control_flow_lifters(Lifters& lifters);
void add_map_lifters(Lifters& lifters);
void add_retired_lifters(Lifters& lifters);

}  // namespace tenon::onnx
