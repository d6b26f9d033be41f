// Field numbers are those of onnx.proto.
#include "frontends/onnx/proto.h"

#include <protozero/pbf_reader.hpp>

#include "support/error.h"

namespace tenon::onnx {
namespace {

using protozero::pbf_wire_type;

/// One field of a message. Each getter checks the wire type, which protozero only asserts.
class Field {
 public:
  explicit Field(protozero::pbf_reader& reader) : reader_(reader) {}

  Text text() {
    expect(pbf_wire_type::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }
  std::int64_t integer() {
    expect(pbf_wire_type::varint);
    return reader_.get_int64();
  }
  Text domain() {
    const Text name = text();
    return name == "ai.onnx" ? "" : name;
  }

  // A repeated number may come packed or one at a time.
  void append_to(std::vector<std::int64_t>& list) {
    if (reader_.wire_type() == pbf_wire_type::varint) return list.push_back(integer());
    expect(pbf_wire_type::length_delimited);
    for (const std::int64_t value : reader_.get_packed_int64()) list.push_back(value);
  }
  void append_to(std::vector<double>& list) {
    if (reader_.wire_type() == pbf_wire_type::fixed32) return list.push_back(reader_.get_float());
    expect(pbf_wire_type::length_delimited);
    for (const float value : reader_.get_packed_float()) list.push_back(value);
  }
  void append_bytes_to(std::vector<char>& bytes) {
    const auto append = [&](const auto& value) {
      const auto* start = reinterpret_cast<const char*>(&value);
      bytes.insert(bytes.end(), start, start + sizeof value);
    };
    if (reader_.wire_type() == pbf_wire_type::fixed32) return append(reader_.get_fixed32());
    if (reader_.wire_type() == pbf_wire_type::fixed64) return append(reader_.get_fixed64());
    const Text packed = text();
    bytes.insert(bytes.end(), packed.begin(), packed.end());
  }
  void skip() { reader_.skip(); }

 private:
  void expect(pbf_wire_type type) const {
    if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
  }
  protozero::pbf_reader& reader_;
};

template <class Visit>
void for_each_field(Text message, Visit visit) {
  protozero::pbf_reader reader(message.data(), message.size());
  while (reader.next()) visit(reader.tag(), Field(reader));
}

void parse_entry(Text message, std::map<Text, Text>& entries) {
  Text key;
  Text value;
  for_each_field(message, [&](int tag, Field field) {
    if (tag > 2) return field.skip();
    (tag == 1 ? key : value) = field.text();
  });
  entries[key] = value;
}

void parse_opset(Text message, Opsets& opsets) {
  Text domain;
  std::int64_t version = 0;
  for_each_field(message, [&](int tag, Field field) {
    switch (tag) {
      case 1: domain = field.domain(); break;
      case 2: version = field.integer(); break;
      default: field.skip();
    }
  });
  opsets[domain] = std::max(opsets[domain], version);
}

TensorProto parse_tensor(Text message) {
  TensorProto tensor;
  for_each_field(message, [&](int tag, Field field) {
    switch (tag) {
      case 1: field.append_to(tensor.dims); break;
      case 2: tensor.data_type = field.integer(); break;
      case 4:
      case 10: field.append_bytes_to(tensor.float_bytes); break;
      case 5:
      case 7:
      case 11: field.append_to(tensor.integers); break;
      case 6: tensor.strings.push_back(field.text()); break;
      case 8: tensor.name = field.text(); break;
      case 9: tensor.raw_data = field.text(); break;
      case 13: parse_entry(field.text(), tensor.external_data); break;
      case 14: tensor.is_external = field.integer() == 1; break;
      default: field.skip();
    }
  });
  return tensor;
}

TensorProto parse_sparse_tensor(Text message) {
  TensorProto tensor{.sparse_parts = std::vector<TensorProto>(2)};
  for_each_field(message, [&](int tag, Field field) {
    switch (tag) {
      case 1:
      case 2: tensor.sparse_parts[tag - 1] = parse_tensor(field.text()); break;
      case 3: field.append_to(tensor.dims); break;
      default: field.skip();
    }
  });
  tensor.name = tensor.sparse_parts[0].name;
  tensor.data_type = tensor.sparse_parts[0].data_type;
  return tensor;
}

std::vector<Dimension> parse_shape(Text message) {
  std::vector<Dimension> shape;
  for_each_field(message, [&](int shape_tag, Field entry) {
    if (shape_tag != 1) return entry.skip();
    Dimension& dimension = shape.emplace_back();
    for_each_field(entry.text(), [&](int tag, Field field) {
      switch (tag) {
        case 1: dimension.value = field.integer(); break;
        case 2: dimension.label = field.text(); break;
        case 3: dimension.denotation = field.text(); break;
        default: field.skip();
      }
    });
  });
  return shape;
}

void parse_type(Text message, ValueInfoProto& info) {
  for_each_field(message, [&](int kind, Field type) {
    // An optional, a sequence and a map may nest in that order, and in no other.
    const bool in_map = info.key_type != 0;
    if (!in_map && kind == 5) {
      Text values;
      for_each_field(type.text(), [&](int tag, Field field) {
        switch (tag) {
          case 1: info.key_type = field.integer(); break;
          case 2: values = field.text(); break;
          default: field.skip();
        }
      });
      if (info.key_type != 0) parse_type(values, info);
      return;
    }
    if (!in_map && !info.is_sequence && (kind == 4 || (kind == 9 && !info.is_optional))) {
      (kind == 4 ? info.is_sequence : info.is_optional) = true;
      return for_each_field(type.text(), [&](int tag, Field field) {
        tag == 1 ? parse_type(field.text(), info) : field.skip();
      });
    }
    if (kind != 1) return type.skip();
    info.is_tensor = true;
    for_each_field(type.text(), [&](int tag, Field field) {
      switch (tag) {
        case 1: info.elem_type = field.integer(); break;
        case 2: info.shape = parse_shape(field.text()); break;
        default: field.skip();
      }
    });
  });
}

std::shared_ptr<const ValueInfoProto> parse_unnamed_type(Text message) {
  const auto info = std::make_shared<ValueInfoProto>();
  parse_type(message, *info);
  return info;
}

ValueInfoProto parse_value_info(Text message) {
  ValueInfoProto info;
  for_each_field(message, [&](int tag, Field field) {
    switch (tag) {
      case 1: info.name = field.text(); break;
      case 2: parse_type(field.text(), info); break;
      default: field.skip();
    }
  });
  return info;
}

GraphProto parse_graph(Text message, int depth);

AttributeProto parse_attribute(Text message, int depth) {
  AttributeProto attribute;
  for_each_field(message, [&](int tag, Field field) {
    switch (tag) {
      case 1: attribute.name = field.text(); break;
      case 2:
      case 7: field.append_to(attribute.floats); break;
      case 3:
      case 8: field.append_to(attribute.ints); break;
      case 4:
      case 9: attribute.strings.push_back(field.text()); break;
      case 5: attribute.tensor = std::make_shared<TensorProto>(parse_tensor(field.text())); break;
      case 6:
        attribute.graph = std::make_shared<GraphProto>(parse_graph(field.text(), depth + 1));
        break;
      case 14: attribute.value_type = parse_unnamed_type(field.text()); break;
      case 20: attribute.type = field.integer(); break;
      case 21: attribute.reference = field.text(); break;
      case 22:
        attribute.tensor = std::make_shared<TensorProto>(parse_sparse_tensor(field.text()));
        break;
      default: field.skip();
    }
  });
  return attribute;
}

NodeProto parse_node(Text message, int depth) {
  NodeProto node;
  for_each_field(message, [&](int tag, Field field) {
    switch (tag) {
      case 1: node.inputs.push_back(field.text()); break;
      case 2: node.outputs.push_back(field.text()); break;
      case 3: node.name = field.text(); break;
      case 4: node.op_type = field.text(); break;
      case 5: node.attributes.push_back(parse_attribute(field.text(), depth)); break;
      case 7: node.domain = field.domain(); break;
      case 8: node.overload = field.text(); break;
      default: field.skip();
    }
  });
  return node;
}

/// Counting is far quicker than parsing, so a graph of too many nodes is refused at once.
void reserve_nodes(GraphProto& graph, Text message, int node_tag) {
  std::int64_t count = 0;
  for_each_field(message, [&](int tag, Field field) {
    count += tag == node_tag ? 1 : 0;
    field.skip();
  });
  if (count > max_nodes) fail("the model has more than {} nodes", max_nodes);
  graph.nodes.reserve(count);
}

GraphProto parse_graph(Text message, int depth) {
  check_nesting(depth);
  GraphProto graph;
  reserve_nodes(graph, message, 1);
  for_each_field(message, [&](int tag, Field field) {
    switch (tag) {
      case 1: graph.nodes.push_back(parse_node(field.text(), depth)); break;
      case 2: graph.name = field.text(); break;
      case 5: graph.initializers.push_back(parse_tensor(field.text())); break;
      case 10: graph.doc_string = field.text(); break;
      case 11: graph.inputs.push_back(parse_value_info(field.text())); break;
      case 12: graph.outputs.push_back(parse_value_info(field.text())); break;
      case 15: graph.initializers.push_back(parse_sparse_tensor(field.text())); break;
      default: field.skip();
    }
  });
  return graph;
}

FunctionProto parse_function(Text message) {
  FunctionProto function;
  reserve_nodes(function.body, message, 7);
  for_each_field(message, [&](int tag, Field field) {
    switch (tag) {
      case 1: function.name = field.text(); break;
      case 4: function.body.inputs.push_back({.name = field.text()}); break;
      case 5: function.body.outputs.push_back({.name = field.text()}); break;
      case 7: function.body.nodes.push_back(parse_node(field.text(), 0)); break;
      case 9: parse_opset(field.text(), function.opsets); break;
      case 10: function.domain = field.domain(); break;
      case 11: function.defaults.push_back(parse_attribute(field.text(), 0)); break;
      case 13: function.overload = field.text(); break;
      default: field.skip();
    }
  });
  return function;
}

}  // namespace

void check_nesting(int depth) {
  if (depth > max_nesting) fail("subgraphs and calls are nested more than {} deep", max_nesting);
}

ModelProto parse_model(Text bytes) {
  if (bytes.empty()) fail("not an ONNX model: the file is empty");
  ModelProto model;
  bool has_graph = false;
  try {
    for_each_field(bytes, [&](int tag, Field field) {
      has_graph = has_graph || tag == 7;
      switch (tag) {
        case 1: model.ir_version = field.integer(); break;
        case 2: model.producer_name = field.text(); break;
        case 4: model.domain = field.text(); break;
        case 5: model.model_version = field.integer(); break;
        case 6: model.doc_string = field.text(); break;
        case 7: model.graph = parse_graph(field.text(), 0); break;
        case 8: parse_opset(field.text(), model.opsets); break;
        case 14: parse_entry(field.text(), model.metadata); break;
        case 25: model.functions.push_back(parse_function(field.text())); break;
        default: field.skip();
      }
    });
  } catch (const protozero::end_of_buffer_exception&) {
    if (model.ir_version > 0) fail("the ONNX model is truncated: it ends in the middle of a field");
    fail("not an ONNX model");
  } catch (const protozero::exception&) {
    fail("{}",
         model.ir_version > 0 && has_graph ? "the ONNX model is damaged" : "not an ONNX model");
  }
  if (model.ir_version <= 0) fail("not an ONNX model");
  if (!has_graph || model.opsets.empty()) {
    fail("the ONNX model is truncated or incomplete: it has no {}", has_graph ? "opset" : "graph");
  }
  return model;
}

TensorProto parse_tensor_file(Text bytes) try {
  return parse_tensor(bytes);
} catch (const protozero::exception&) {
  fail("not an ONNX tensor, or a damaged one");
}

}  // namespace tenon::onnx
