#include "onnx/importer.h"

#include <algorithm>

#include "onnx/lifters.h"
#include "onnx/scope.h"
#include "support/error.h"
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

/// Turns the model's inputs into parameters and constants, as the options ask.
class InputBinder {
 public:
  InputBinder(Import& import, Scope& scope)
      : import_(import), options_(import.options), graph_(import.result.graph), scope_(scope) {}

  void run() {
    const ModelProto& model = import_.file.proto();
    std::map<Text, const TensorProto*> initializers;
    for (const TensorProto& tensor : model.graph.initializers) initializers[tensor.name] = &tensor;

    for (const ValueInfoProto& input : model.graph.inputs) {
      const std::string name(input.name);
      if (!names_.insert(name).second) fail("two inputs are named {}", quote(name));
      const auto initializer = initializers.find(input.name);
      in_context("input " + quote(name), [&] {
        if (const auto fixed = options_.constants.find(name); fixed != options_.constants.end()) {
          check_fits(input, fixed->second.dtype(), fixed->second.shape());
          scope_.define(input.name, Builder(graph_).constant(fixed->second));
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

  void add_with_default(ValueInfoProto input, const Tensor& fallback) {
    check_fits(input, fallback.dtype(), fallback.shape());
    if (!input.shape) input.shape.emplace(fallback.shape().size());
    add_parameter(input);
    graph_.inputs.back().fallback = fallback;
  }

  void add_parameter(const ValueInfoProto& input) {
    if (!input.is_tensor) fail("only tensors are supported");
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
    scope_.define(input.name, graph_.add_input(name, type));
    for (std::size_t axis = 0; axis < dimensions.size(); ++axis) {
      graph_.inputs.back().labels[axis] = dimensions[axis].label;
    }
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
  std::map<std::string, Size> symbols_;
};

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
  SupportScan(import).run(model.graph, outputs);

  Scope scope(import);
  InputBinder(import, scope).run();
  const std::vector<Value*> values = scope.run(outputs);
  for (std::size_t i = 0; i < values.size(); ++i) {
    result.graph.add_output(std::string(outputs[i]), values[i]);
  }
  for (const auto& [key, value] : model.metadata) result.graph.metadata.emplace(key, value);
  return result;
}

}  // namespace tenon::onnx
