#include "frontends/onnx/ports.h"

#include <algorithm>
#include <utility>

#include "frontends/onnx/compounds.h"
#include "support/error.h"
#include "support/item_row.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

/// Before this IR version, every initializer was listed as an input too, and was a constant.
constexpr int64_t first_ir_with_defaults = 4;

/// A name for one of the plain tensors behind `port`, which none of `taken` has.
std::string part_name(const CompoundPort& port, Text role, std::set<std::string>& taken) {
  std::string name = fmt::format("{}.{}", port.name, role);
  while (!taken.insert(name).second) name += '_';
  return name;
}

void check_fits(const ValueInfoProto& input, DType dtype, const Ints& shape) {
  const bool shape_fits =
      !input.shape || std::ranges::equal(*input.shape, shape, [](Dimension declared, int64_t size) {
        return declared.value < 0 || declared.value == size;
      });
  if (shape_fits && dtype == dtype_from_onnx(input.elem_type)) return;
  const std::string declared =
      join(input.shape.value_or(std::vector<Dimension>()), ",", [](Dimension dimension) {
        if (dimension.value >= 0) return std::to_string(dimension.value);
        return std::string(dimension.label.empty() ? "?" : dimension.label);
      });
  fail("{} does not fit {}[{}]", type_text(dtype, shape), name_of(dtype_from_onnx(input.elem_type)),
       declared);
}

class InputBinder {
 public:
  explicit InputBinder(Scope& scope)
      : import_(scope.import()),
        options_(import_.options),
        graph_(import_.result.graph),
        scope_(scope) {}

  void run() {
    const ModelProto& model = import_.file.proto();
    std::map<Text, const TensorProto*> initializers;
    for (const TensorProto& tensor : model.graph.initializers) initializers[tensor.name] = &tensor;
    std::set<std::string> names;
    for (const ValueInfoProto& input : model.graph.inputs) {
      if (!names.emplace(input.name).second) fail("two inputs are named {}", quote(input.name));
    }
    taken_ = names;
    const bool has_defaults = model.ir_version >= first_ir_with_defaults;

    for (const ValueInfoProto& input : model.graph.inputs) {
      const std::string name(input.name);
      const auto initializer = initializers.find(input.name);
      in_context("input " + quote(name), [&] {
        if (const auto fixed = options_.constants.find(name); fixed != options_.constants.end()) {
          add_constant(input, fixed->second);
        } else if (initializer == initializers.end()) {
          add_parameter(input);
        } else if (options_.required_inputs.contains(name) ||
                   (has_defaults && !options_.served.is_expected)) {
          add_with_default(input, *initializer->second);
        } else if (has_defaults) {
          import_.result.is_specialised = true;  // and the scope finds the initializer by its name
        }
      });
    }
    refuse_unknown(options_.constants, names, "constants", "input");
    refuse_unknown(options_.shapes, names, "shapes", "input");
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

  void add_constant(const ValueInfoProto& input, Tensor value) {
    if (input.is_sequence || input.key_type != 0) fail("only a tensor can be made a constant");
    if (value.dtype() == DType::String) value = import_.file.strings().encode(value.view());
    check_fits(input, value.dtype(), value.shape());
    scope_.define(input.name, Builder(graph_).constant(value));
  }

  void add_with_default(ValueInfoProto input, const TensorProto& initializer) {
    const Tensor fallback = import_.file.tensor(initializer);
    if (input.is_sequence || input.is_optional || input.key_type != 0)
      fail("only a tensor can have an initializer");
    check_fits(input, fallback.dtype(), fallback.shape());
    if (!input.shape) input.shape.emplace(fallback.shape().size());
    add_parameter(input);
    graph_.inputs.back().fallback = fallback;
  }

  void add_parameter(const ValueInfoProto& input) {
    if (!input.is_tensor || (input.key_type != 0 && (input.is_sequence || input.is_optional)))
      fail("only tensors, sequences of them, optionals and maps are supported");
    if (input.key_type != 0) return add_map(input);
    if (input.shape) check_rank(std::ssize(*input.shape));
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
    if (parts.size() > 1 || kind.dtype == DType::StringId) add_port(port);
    Builder builder(graph_);
    scope_.define(input.name, from_parts(terms_of(builder, parts), kind));
  }

  void add_port(const CompoundPort& port) {
    if (options_.required_inputs.contains(port.name))
      fail("only a tensor of numbers can be donated, aliased or state");
    graph_.compound_inputs.push_back(port);
  }

  void add_map(const ValueInfoProto& input) {
    CompoundPort port{std::string(input.name)};
    port.keys = part_name(port, "keys", taken_);
    add_port(port);
    const Shape entries{graph_.new_symbol("entries")};
    Value* values = graph_.add_input(port.name, {dtype_from_onnx(input.elem_type), entries});
    Value* keys = graph_.add_input(port.keys, {dtype_from_onnx(input.key_type), entries});
    scope_.define(input.name, Builder(graph_).node("Map", {values, keys}).output());
  }

  /// Each item has sizes of its own, so a label says nothing unless `dims` fixes it.
  std::vector<Value*> add_sequence(const ValueInfoProto& input, CompoundPort& port, Kind& kind) {
    if (const auto fixed = options_.shapes.find(port.name); fixed != options_.shapes.end()) {
      check_fits(input, kind.dtype, fixed->second);
      port.item_shape = kind.shape = shape_of(fixed->second);
    } else if (input.shape) {
      Shape& shown = port.item_shape.emplace();
      for (const auto& [value, label, denotation] : *input.shape) {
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
    } else {
      if (!input.shape) dimensions.resize(rank_in_example(name));
      for (const Dimension& dimension : dimensions) type.shape.push_back(size_for(dimension));
    }
    check_rank(type.rank());
    for (const Size& size : type.shape) {
      if (!Range{0, max_dimension}.contains(size.range())) {
        fail("the size {} is outside 0 to {}", size.str(), max_dimension);
      }
    }
    Value* parameter = graph_.add_input(name, type);
    for (std::size_t axis = 0; axis < dimensions.size(); ++axis) {
      graph_.inputs.back().labels[axis] = dimensions[axis].label;
    }
    graph_.inputs.back().has_rank = input.shape || options_.shapes.contains(name);
    note_example(name, type.shape);
    return parameter;
  }

  std::size_t rank_in_example(const std::string& name) const {
    const auto& shapes = options_.served.example.shapes;
    const auto shape = shapes.find(name);
    if (shape == shapes.end() || options_.required_inputs.contains(name))
      fail("it declares no rank; give its shape with the `shapes` option (--shape)");
    return shape->second.size();
  }

  void note_example(const std::string& name, const Shape& shape) {
    const Example& example = options_.served.example;
    const auto given = example.shapes.find(name);
    Ints sizes = given == example.shapes.end() ? Ints() : given->second;
    sizes.resize(shape.size(), open_size);
    int64_t leading = example.leading_size;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].is_constant()) continue;
      const int64_t size =
          sizes[axis] == open_size ? std::exchange(leading, open_size) : sizes[axis];
      if (size != open_size) import_.example_sizes.try_emplace(shape[axis].str(), size);
    }
  }

  Size size_for(const Dimension& dimension) {
    if (dimension.value >= 0) return dimension.value;
    const std::string label(dimension.label);
    if (const auto fixed = options_.dims.find(label); fixed != options_.dims.end()) {
      return fixed->second;
    }
    const bool says_nothing = label.empty() || label == "?" || label == "None" || label == "-1";
    if (options_.served.is_expected && !says_nothing && symbols_.contains(label)) {
      import_.result.is_specialised = true;
    } else {
      symbols_[label] = graph_.new_symbol(says_nothing ? "n" : label);
      import_.input_symbols.insert(symbols_[label].str());
    }
    return symbols_[label];
  }

  Import& import_;
  const ImportOptions& options_;
  IrGraph& graph_;
  Scope& scope_;
  std::set<std::string> taken_;          // by inputs and their parts
  std::map<std::string, Size> symbols_;  // by label
};

std::optional<Shape> described_items(const Kind& kind) {
  if (kind.ranks != Kind::Ranks::One) return std::nullopt;
  Shape shape = kind.shape;
  std::ranges::replace(shape, Size(any_size), Size::symbol("?"));
  return shape;
}

/// Makes an output's rank vary, or not, where the options or another variant have settled that.
std::pair<Term, Kind> as_output(Scope& scope, const std::string& name, Term value) {
  const ImportOptions& options = scope.import().options;
  const bool varies_there = options.served.outputs_with_rank.contains(name);
  if (options.outputs_of_one_rank.contains(name) ||
      (!varies_there && !options.served.may_add_to_those))
    value = with_highest_rank(scope, value, "output " + quote(name));
  Kind kind = kind_of(value);
  if (varies_there && !is_compound(value)) kind.possible_ranks = {value.rank()};
  return {value, kind};
}

}  // namespace

std::vector<std::string> unranked_inputs(const GraphProto& graph) {
  std::vector<std::string> names;
  for (const ValueInfoProto& input : graph.inputs) {
    if (input.is_tensor && !input.shape && !input.is_sequence && input.key_type == 0 &&
        std::ranges::count(graph.initializers, input.name, &TensorProto::name) == 0) {
      names.emplace_back(input.name);
    }
  }
  return names;
}

void check_example(const GraphProto& graph, const std::map<std::string, Ints>& shapes) {
  for (const auto& entry : shapes) {
    const Ints& shape = entry.second;
    const auto input = std::ranges::find(graph.inputs, entry.first, &ValueInfoProto::name);
    if (input == graph.inputs.end()) {
      fail("the model has no input {}; it has {}", quote(entry.first),
           join(graph.inputs, ", ", [](const ValueInfoProto& other) { return quote(other.name); }));
    }
    in_context("input " + quote(entry.first), [&] {
      check_rank(std::ssize(shape));
      for (const int64_t size : shape) {
        if (size < 0 || size > max_dimension)
          fail("the size {} is outside 0 to {}", size, max_dimension);
      }
      check_fits(*input, dtype_from_onnx(input->elem_type), shape);
    });
  }
}

void add_inputs(Scope& scope) { InputBinder(scope).run(); }

void add_outputs(Scope& scope, const std::vector<Text>& names, const std::vector<Value*>& values) {
  IrGraph& graph = scope.import().result.graph;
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
      const auto [output, kind] = as_output(scope, port.name, value);
      parts = parts_of(output, kind);
      if (!kind.possible_ranks.empty()) port.rank = add_part("rank", parts[1]);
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

}  // namespace tenon::onnx
