#include <algorithm>
#include <cctype>
#include <unordered_map>
#include <unordered_set>

#include "ir/text_form.h"
#include "support/error.h"
#include "support/size_text.h"
#include "support/tensor_data.h"
#include "support/text.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

/// The shortest text that reads back the same, with a point or an exponent to show that it is a
/// float.
std::string number_text(double value, DType dtype) {
  std::string text =
      dtype == DType::F64 ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

class Printer {
 public:
  Printer(const IrGraph& graph, int64_t max_elements)
      : graph_(graph), max_elements_(max_elements) {}

  std::string run() {
    text_ = "graph";
    print_region(graph_.body(), "");
    return text_ + "\n";
  }

 private:
  void print_region(const Region& region, const std::string& outer_indent) {
    const std::string indent = outer_indent + "  ";
    const bool is_body = &region == &graph_.body();
    text_ += " {\n";
    const std::vector<Value*> parameters = region.parameters();
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      text_ += indent + "input " + definition(*parameters[i]);
      if (is_body) print_input(graph_.inputs[i], *parameters[i]);
      text_ += '\n';
    }
    for (const Node* node : region.nodes()) {
      if (node != &region.yield()) print_node(*node, indent);
    }
    for (const Check& check : region.checks()) {
      text_ +=
          fmt::format("{}require {} == 0 else {}\n", indent, formula_of(check.condition.violation),
                      join(check.message.pieces(), " ", piece_text));
    }
    for (std::size_t i = 0; i < region.results().size(); ++i) {
      text_ += indent + "output " + names_.at(region.results()[i]);
      if (is_body) print_output(graph_.outputs[i]);
      text_ += '\n';
    }
    text_ += outer_indent + "}";
  }

  void print_input(const GraphInput& input, const Value& value) {
    if (input.name != value.name || names_.at(&value) != reference(value.name)) {
      text_ += " as " + quote(input.name);
    }
    if (input.donated) text_ += " donated";
    if (input.fallback) text_ += " default " + attribute_text(*input.fallback);
  }

  void print_output(const GraphOutput& output) {
    text_ += " as " + quote(output.name);
    if (output.kind == GraphOutput::Kind::Returned) return;
    text_ += output.kind == GraphOutput::Kind::Alias ? " alias " : " state ";
    text_ += names_.at(graph_.body().parameters()[output.input]);
  }

  void print_node(const Node& node, const std::string& indent) {
    for (const Size& symbol : node.binds()) {
      const Range range = symbol.range();
      text_ +=
          fmt::format("{}symbol {} from {} to {}\n", indent, symbol.str(), range.min, range.max);
    }
    text_ += indent + join(node.outputs(), ", ", [&](Value* value) { return definition(*value); });
    text_ += fmt::format("{}{}({})", node.output_count() == 0 ? "" : " = ", node.op().name,
                         join(node.inputs(), ", ", [&](Value* value) { return names_.at(value); }));
    if (!node.attributes.entries().empty()) {
      text_ += " {" +
               join(node.attributes.entries(), ", ",
                    [&](const Attributes::Entry& entry) {
                      return entry.first + " = " + attribute_text(entry.second);
                    }) +
               "}";
    }
    for (const Node* earlier : node.after) text_ += " after " + handle(*earlier);
    for (const Origin& origin : node.origins) {
      text_ += fmt::format(" from {} {}", quote(origin.name), quote(origin.op_type));
    }
    for (const auto& region : node.regions()) {
      text_ += " region";
      print_region(*region, indent);
    }
    text_ += '\n';
  }

  std::string attribute_text(const Attribute& attribute) const {
    switch (static_cast<AttributeKind>(attribute.index())) {
      case AttributeKind::Int: return formula_of(std::get<Size>(attribute));
      case AttributeKind::Ints: return formula_of(std::get<Shape>(attribute));
      case AttributeKind::Float: return number_text(std::get<double>(attribute), DType::F64);
      case AttributeKind::String: return quote(std::get<std::string>(attribute));
      case AttributeKind::DType: return std::string(name_of(std::get<DType>(attribute)));
      case AttributeKind::Tensor: break;
    }
    const auto& tensor = std::get<Tensor>(attribute);
    const std::string type = type_text(tensor.dtype(), tensor.shape());
    if (tensor.size() > max_elements_) return type + "(...)";
    return type + "(" +
           join(iota(0, tensor.size()), ", ",
                [&](int64_t i) {
                  return is_float(tensor.dtype())
                             ? number_text(number_at(tensor, i), tensor.dtype())
                             : std::to_string(integer_at(tensor, i));
                }) +
           ")";
  }

  /// A node goes by its first result or, if it has none, by the first symbol that it binds.
  std::string handle(const Node& node) const {
    if (node.output_count() > 0) return names_.at(node.output());
    ensure(!node.binds().empty(), "a control edge comes from a node that does nothing");
    return node.binds().front().str();
  }

  static std::string piece_text(const Message::Piece& piece) {
    const auto* size = std::get_if<Size>(&piece);
    return size != nullptr ? "(" + formula_of(*size) + ")" : quote(std::get<std::string>(piece));
  }

  static std::string reference(const std::string& name) {
    const bool plain = !name.empty() && std::ranges::all_of(name, [](unsigned char letter) {
      return std::isalnum(letter) != 0 || letter == '_';
    });
    return "%" + (plain ? name : quote(name));
  }

  std::string definition(const Value& value) {
    std::string name = value.name;
    while (name.empty() || !taken_.insert(name).second) {
      name = fmt::format("{}{}{}", value.name, value.name.empty() ? "" : "_", next_number_++);
    }
    return fmt::format("{}: {}{}", names_[&value] = reference(name), name_of(value.dtype()),
                       formula_of(value.shape()));
  }

  const IrGraph& graph_;
  int64_t max_elements_;
  std::string text_;
  std::unordered_map<const Value*, std::string> names_;
  std::unordered_set<std::string> taken_;
  int next_number_ = 0;
};

}  // namespace

std::string print(const IrGraph& graph, int64_t max_elements) {
  return Printer(graph, max_elements).run();
}

}  // namespace tenon
