#include "onnx/importer.h"

#include <algorithm>

#include "onnx/compounds.h"
#include "onnx/expansion.h"
#include "onnx/lifters.h"
#include "onnx/loop_builder.h"
#include "onnx/scope.h"
#include "support/error.h"
#include "support/item_row.h"
#include "support/tensor_data.h"
#include "support/text.h"
#include "tenon/ir/builder.h"

namespace tenon::onnx {
namespace {

/// Finds every needed node that has no lifter, so that the user hears of all of them at once.
class SupportScan {
 public:
  explicit SupportScan(const Import& import) : import_(import) {}

  void run(const GraphProto& graph, const std::vector<Text>& outputs) {
    scan(graph, outputs, import_.file.proto().opsets);
    while (!pending_.empty()) {
      const FunctionProto& function = *pending_.back();
      pending_.pop_back();
      scan(function.body, output_names(function.body), function.opsets);
    }
    if (unsupported_.empty()) return;
    fail("unsupported operators: {}", join(unsupported_, "; ", [](const auto& entry) {
           return fmt::format("{} ({} {})", entry.first,
                              entry.second.size() == 1 ? "node" : "nodes",
                              join(entry.second, ", ", quote));
         }));
  }

 private:
  void scan(const GraphProto& graph, const std::vector<Text>& outputs, const Opsets& opsets) {
    const auto opset = opsets.find("");
    const std::vector<const NodeProto*> nodes = order_nodes(graph, outputs).nodes;
    const bool has_changed = std::ranges::any_of(nodes, [](const NodeProto* node) {
      return node->domain.empty() && !is_same_in_every_opset(node->op_type);
    });
    if (opset != opsets.end() &&
        ((opset->second < oldest_opset && has_changed) || opset->second > newest_opset)) {
      fail("the model uses opset {}; Tenon reads opsets {} to {}", opset->second, oldest_opset,
           newest_opset);
    }
    for (const NodeProto* node : nodes) {
      if (const FunctionProto* function = import_.function_for(*node)) {
        if (seen_.insert(function).second) pending_.push_back(function);
      } else if (!find_lifter(*node, import_.result.graph.ops())) {
        const char* dot = node->domain.empty() ? "" : ".";
        unsupported_[fmt::format("{}{}{}", node->domain, dot, node->op_type)].push_back(
            origin_of(*node).name);
      }
      for (const AttributeProto& attribute : node->attributes) {
        if (attribute.graph) scan(*attribute.graph, output_names(*attribute.graph), opsets);
      }
    }
  }

  const Import& import_;
  std::set<const FunctionProto*> seen_;
  std::vector<const FunctionProto*> pending_;
  std::map<std::string, std::vector<std::string>> unsupported_;
};

/// A name for one of the plain tensors behind `port`, which none of `taken` has.
std::string part_name(const CompoundPort& port, Text role, std::set<std::string>& taken) {
  std::string name = fmt::format("{}.{}", port.name, role);
  while (!taken.insert(name).second) name += '_';
  return name;
}

/// Turns the model's inputs into parameters and constants, as the options ask.
class InputBinder {
 public:
  InputBinder(Import& import, Scope& scope)
      : import_(import), options_(import.options), graph_(import.result.graph), scope_(scope) {}

  void run() {
    const ModelProto& model = import_.file.proto();
    std::map<Text, const TensorProto*> initializers;
    for (const TensorProto& tensor : model.graph.initializers) initializers[tensor.name] = &tensor;

    for (const ValueInfoProto& input : model.graph.inputs) taken_.emplace(input.name);

    for (const ValueInfoProto& input : model.graph.inputs) {
      const std::string name(input.name);
      if (!names_.insert(name).second) fail("two inputs are named {}", quote(name));
      const auto initializer = initializers.find(input.name);
      in_context("input " + quote(name), [&] {
        if (const auto fixed = options_.constants.find(name); fixed != options_.constants.end()) {
          add_constant(input, fixed->second);
        } else if (initializer == initializers.end() || options_.required_inputs.contains(name)) {
          add_parameter(input);
        } else if (model.ir_version >= 4 && options_.expected_case) {
          import_.result.is_specialised = true;
        } else if (model.ir_version >= 4) {
          add_with_default(input, import_.file.tensor(*initializer->second));
        }
      });
    }
    refuse_unknown(options_.constants, names_, "constants", "input");
    refuse_unknown(options_.shapes, names_, "shapes", "input");
    refuse_unknown(options_.dims, labels_of(model.graph), "dims", "dimension");
  }

 private:
  static std::set<std::string> labels_of(const GraphProto& graph) {
    std::set<std::string> labels;
    for (const ValueInfoProto& input : graph.inputs) {
      for (const Dimension& dimension : input.shape.value_or(std::vector<Dimension>())) {
        if (!dimension.label.empty()) labels.emplace(dimension.label);
      }
    }
    return labels;
  }

  template <class Map>
  static void refuse_unknown(const Map& given, const std::set<std::string>& known,
                             std::string_view option, std::string_view noun) {
    for (const auto& [name, value] : given) {
      if (known.contains(name)) continue;
      fail("{}: the model has no {} {}; it has {}", option, noun, quote(name),
           known.empty() ? "none" : join(known, ", ", quote));
    }
  }

  static void check_fits(const ValueInfoProto& input, DType dtype, const Ints& shape) {
    const bool shape_fits =
        !input.shape ||
        std::ranges::equal(*input.shape, shape, [](Dimension declared, int64_t size) {
          return declared.value < 0 || declared.value == size;
        });
    if (shape_fits && dtype == dtype_from_onnx(input.elem_type)) return;
    const std::string declared =
        join(input.shape.value_or(std::vector<Dimension>()), ",", [](Dimension dimension) {
          if (dimension.value >= 0) return std::to_string(dimension.value);
          return std::string(dimension.label.empty() ? "?" : dimension.label);
        });
    fail("{} does not fit {}[{}]", type_text(dtype, shape),
         name_of(dtype_from_onnx(input.elem_type)), declared);
  }

  void add_constant(const ValueInfoProto& input, Tensor value) {
    if (input.is_sequence) fail("a sequence cannot be made a constant");
    if (value.dtype() == DType::String) value = import_.file.strings().encode(value.view());
    check_fits(input, value.dtype(), value.shape());
    scope_.define(input.name, Builder(graph_).constant(value));
  }

  void add_with_default(ValueInfoProto input, const Tensor& fallback) {
    if (input.is_sequence || input.is_optional) fail("only a tensor can have an initializer");
    check_fits(input, fallback.dtype(), fallback.shape());
    if (!input.shape) input.shape.emplace(fallback.shape().size());
    add_parameter(input);
    graph_.inputs.back().fallback = fallback;
  }

  void add_parameter(const ValueInfoProto& input) {
    if (!input.is_tensor) fail("only tensors, sequences of them and optionals are supported");
    CompoundPort port{std::string(input.name)};
    Kind kind{dtype_from_onnx(input.elem_type),
              Kind::Ranks::One,
              {},
              input.is_sequence,
              input.is_optional};
    std::vector<Value*> parts =
        input.is_sequence ? add_sequence(input, port, kind) : std::vector{add_tensor(input)};
    if (input.is_optional) {
      port.presence = part_name(port, "presence", taken_);
      parts.push_back(graph_.add_input(port.presence, {DType::Bool, {}}));
    }
    if (parts.size() > 1 || kind.dtype == DType::StringId) {
      if (options_.required_inputs.contains(port.name)) {
        fail("only a tensor of numbers can be donated, aliased or state");
      }
      graph_.compound_inputs.push_back(port);
    }
    Builder builder(graph_);
    scope_.define(input.name, from_parts(terms_of(builder, parts), kind));
  }

  /// Each item has sizes of its own, so a label says nothing unless `dims` fixes it.
  std::vector<Value*> add_sequence(const ValueInfoProto& input, CompoundPort& port, Kind& kind) {
    if (const auto fixed = options_.shapes.find(port.name); fixed != options_.shapes.end()) {
      check_fits(input, kind.dtype, fixed->second);
      port.item_shape = kind.shape = shape_of(fixed->second);
    } else if (input.shape) {
      Shape& shown = port.item_shape.emplace();
      for (const auto& [value, label] : *input.shape) {
        const auto size = options_.dims.find(std::string(label));
        const int64_t known = value < 0 && size != options_.dims.end() ? size->second : value;
        kind.shape.emplace_back(std::max(known, any_size));
        shown.push_back(known >= 0 ? known
                                   : Size::symbol(std::string(label.empty() ? "?" : label)));
      }
    } else {
      kind.ranks = Kind::Ranks::Many;
    }
    port.table = part_name(port, "table", taken_);
    return {
        graph_.add_input(port.name, {kind.dtype, {graph_.new_symbol("elements")}}),
        graph_.add_input(port.table, {DType::I64, {graph_.new_symbol("items"), ItemRow::columns}})};
  }

  Value* add_tensor(const ValueInfoProto& input) {
    const std::string name(input.name);
    Type type{dtype_from_onnx(input.elem_type), {}};
    std::vector<Dimension> dimensions = input.shape.value_or(std::vector<Dimension>());
    if (const auto fixed = options_.shapes.find(name); fixed != options_.shapes.end()) {
      check_fits(input, type.dtype, fixed->second);
      dimensions.resize(fixed->second.size());
      type.shape = shape_of(fixed->second);
    } else if (!input.shape) {
      fail("it declares no rank; give its shape with the `shapes` option (--shape)");
    } else {
      for (const Dimension& dimension : dimensions) type.shape.push_back(size_for(dimension));
    }
    if (type.rank() > max_rank) fail("rank {} is above the limit of {}", type.rank(), max_rank);
    for (const Size& size : type.shape) {
      if (!Range{0, max_dimension}.contains(size.range())) {
        fail("the size {} is outside 0 to {}", size.str(), max_dimension);
      }
    }
    Value* parameter = graph_.add_input(name, type);
    for (std::size_t axis = 0; axis < dimensions.size(); ++axis) {
      graph_.inputs.back().labels[axis] = dimensions[axis].label;
    }
    return parameter;
  }

  Size size_for(const Dimension& dimension) {
    if (dimension.value >= 0) return dimension.value;
    const std::string label(dimension.label);
    if (const auto fixed = options_.dims.find(label); fixed != options_.dims.end()) {
      return fixed->second;
    }
    const bool says_nothing = label.empty() || label == "?" || label == "None" || label == "-1";
    if (options_.expected_case && !says_nothing && symbols_.contains(label)) {
      import_.result.is_specialised = true;
    } else {
      symbols_[label] = graph_.new_symbol(says_nothing ? "n" : label);
      import_.input_symbols.insert(symbols_[label].str());
    }
    return symbols_[label];
  }

  Import& import_;
  const ImportOptions& options_;
  Graph& graph_;
  Scope& scope_;
  std::set<std::string> names_;
  std::set<std::string> taken_;
  std::map<std::string, Size> symbols_;
};

std::optional<Shape> described_items(const Kind& kind) {
  if (kind.ranks != Kind::Ranks::One) return std::nullopt;
  Shape shape = kind.shape;
  std::ranges::replace(shape, Size(any_size), Size::symbol("?"));
  return shape;
}

/// Output `i` of the graph is the tensor or the elements of value `i`. Other parts come after.
void add_outputs(Graph& graph, const std::vector<Text>& names, const std::vector<Value*>& values) {
  Builder builder(graph);
  std::set<std::string> taken(names.begin(), names.end());
  std::vector<std::pair<std::string, Value*>> others;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Term value(builder, values[i]);
    CompoundPort port{std::string(names[i])};
    const auto add_part = [&](Text role, Value* part) {
      return others.emplace_back(part_name(port, role, taken), part).first;
    };
    Terms parts = held_by("Maps", value).value_or(Terms());
    if (parts.empty()) {
      const Kind kind = kind_of(value);
      parts = parts_of(value, kind);
      if (kind.is_sequence) port.table = add_part("table", parts[1]);
      if (kind.is_sequence) port.item_shape = described_items(kind);
      if (kind.is_optional) port.presence = add_part("presence", parts.back());
    } else {
      port.keys = add_part("keys", parts[1]);
    }
    graph.add_output(port.name, parts[0]);
    if (parts.size() > 1 || parts[0].dtype() == DType::StringId)
      graph.compound_outputs.push_back(port);
  }
  for (const auto& [name, part] : others) graph.add_output(name, part);
}

/// A graph with no strings lists none, not even the empty one, and its runs then need no pool.
void list_strings(Graph& graph, const StringPool& pool) {
  const auto reads_strings = [](const Node* node) {
    return std::ranges::count(node->inputs(), DType::StringId, &Value::dtype) != 0;
  };
  if (graph.compound_inputs.empty() && std::ranges::none_of(all_nodes(graph.body()), reads_strings))
    return;
  for (int64_t id = 0; id < pool.size(); ++id) graph.strings.emplace_back(pool.text(id));
}

}  // namespace

Imported import_model(ModelFile& file, const Registry& ops, const ImportOptions& options) {
  const ModelProto& model = file.proto();
  Imported result{Graph(ops)};
  Import import{file, options, result};
  for (const FunctionProto& function : model.functions) {
    import.functions[{function.domain, function.name, function.overload}] = &function;
  }
  std::vector<Text> outputs(options.outputs.begin(), options.outputs.end());
  if (outputs.empty()) outputs = output_names(model.graph);
  if (outputs.empty()) fail("the model has no outputs");
  import.node_allowance = node_allowance(import);
  SupportScan(import).run(model.graph, outputs);

  Scope scope(import);
  InputBinder(import, scope).run();
  add_outputs(result.graph, outputs, scope.run(outputs));
  list_strings(result.graph, file.strings());
  for (const auto& [key, value] : model.metadata) result.graph.metadata.emplace(key, value);
  return result;
}

}  // namespace tenon::onnx
