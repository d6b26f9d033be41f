// The parts of ONNX's protobuf messages that Tenon reads. Text and tensor bytes point into the
// file, or into the `GraphBuilder` that made the model in memory.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "tenon/tensor.h"

namespace tenon::onnx {

/// How deep subgraphs and function calls may nest.
inline constexpr int max_nesting = 64;
/// How many nodes a model may have, also once its functions are inlined.
inline constexpr std::int64_t max_nodes = 2'000'000;

using Text = std::string_view;
using Opsets = std::map<Text, std::int64_t>;  ///< by domain; the default domain is ""

struct TensorProto {
  Text name;
  std::int64_t data_type = 0;
  std::vector<std::int64_t> dims;
  std::optional<Text> raw_data;
  /// The `*_data` lists: floats and doubles as their bytes, integers by value.
  std::vector<char> float_bytes;
  std::vector<std::int64_t> integers;
  std::vector<Text> strings;
  bool is_external = false;
  std::map<Text, Text> external_data;
  /// In a model that was built in memory, this stands for the type, the shape and the data.
  std::optional<Tensor> decoded;
  /// For a sparse tensor, its values and then their indices. The data above is then empty.
  std::vector<TensorProto> sparse_parts;
};

struct GraphProto;
struct ValueInfoProto;

struct AttributeProto {
  /// The values of `type` that Tenon reads.
  enum Type : std::uint8_t {
    Float = 1,
    Int = 2,
    String = 3,
    TensorValue = 4,
    GraphValue = 5,
    Floats = 6,
    IntList = 7,
    Strings = 8,
    SparseValue = 11,
    TypeValue = 13,
  };

  Text name;
  Text reference;  ///< inside a function, the caller's attribute that this one stands for
  std::int64_t type = 0;
  /// A single float or int is a list of one. A file holds f32, but a built model need not.
  std::vector<double> floats;
  std::vector<std::int64_t> ints;
  std::vector<Text> strings;
  std::shared_ptr<const TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
  std::shared_ptr<const ValueInfoProto> value_type;
};

struct NodeProto {
  Text name;
  Text op_type;
  Text domain;
  Text overload;
  std::vector<Text> inputs;  ///< "" for one that is left out
  std::vector<Text> outputs;
  std::vector<AttributeProto> attributes;
};

struct Dimension {
  std::int64_t value = -1;  ///< negative unless fixed
  Text label;
  Text denotation;
};

struct ValueInfoProto {
  Text name;
  bool is_optional = false;
  bool is_sequence = false;
  /// For a map inside those, the element type of its keys. Else 0.
  std::int64_t key_type = 0;
  /// Whether a tensor is what lies inside all those, if any. The rest describes it.
  bool is_tensor = false;
  std::int64_t elem_type = 0;
  std::optional<std::vector<Dimension>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  Text name;
  Text doc_string;
  /// No file has these. From the value that each variable has after a run to the input that it is,
  /// which a graph that only assigns it may lack.
  std::map<Text, Text> variables;
};

struct FunctionProto {
  Text name;
  Text domain;
  Text overload;
  GraphProto body;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  std::int64_t ir_version = 0;
  Opsets opsets;
  GraphProto graph;
  std::vector<FunctionProto> functions;
  std::map<Text, Text> metadata;
  Text producer_name;
  Text domain;
  Text doc_string;
  std::optional<std::int64_t> model_version;
};

/// Refuses a depth above `max_nesting`.
void check_nesting(int depth);

/// Refuses bytes that are not a whole ONNX model.
ModelProto parse_model(Text bytes);
/// The same for one tensor, as a .pb file holds it.
TensorProto parse_tensor_file(Text bytes);

}  // namespace tenon::onnx
