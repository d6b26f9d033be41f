#include <algorithm>
#include <cctype>
#include <unordered_map>

#include "ir/scanner.h"
#include "ir/text_form.h"
#include "ir/verifier.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

constexpr int max_depth = 200;

class Parser {
 public:
  Parser(std::string_view text, IrGraph& graph) : in_(text), graph_(graph), length_(text.size()) {}

  void run() try {
    in_.expect("graph");
    parse_region(graph_.body());
    if (!in_.at_end()) in_.expected("the end of the text");
  } catch (const Error& error) {
    fail("line {}: {}", in_.line(), error.what());
  }

 private:
  struct Declared {
    std::string name;
    std::optional<Type> type;
  };

  /// Bounds the recursion, so that deep nesting is an error and not a stack overflow.
  class Nesting {
   public:
    explicit Nesting(int& depth) : depth_(depth) {
      if (++depth_ > max_depth) fail("nested more than {} deep", max_depth);
    }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  template <class Item>
  void parse_list(std::string_view open, std::string_view close, Item item) {
    in_.expect(open);
    if (in_.accept(close)) return;
    item();
    while (in_.accept(",")) item();
    in_.expect(close);
  }

  bool clause(std::string_view keyword) { return in_.on_same_line() && in_.accept(keyword); }

  void parse_region(Region& region) {
    const Nesting nesting(depth_);
    std::vector<Check> inferred_checks;
    in_.expect("{");
    scopes_.emplace_back();
    while (!in_.accept("}")) {
      if (in_.accept("input")) {
        parse_input(region);
      } else if (in_.accept("output")) {
        parse_output(region);
      } else if (in_.accept("symbol")) {
        parse_symbol();
      } else if (in_.accept("require")) {
        region.add_check(parse_check());
      } else {
        std::ranges::move(parse_node(region), std::back_inserter(inferred_checks));
      }
    }
    // The written checks go first, so that they keep their order and their messages.
    for (Check& check : inferred_checks) region.add_check(std::move(check));
    scopes_.pop_back();
  }

  void parse_input(Region& region) {
    const std::string name = parse_name();
    in_.expect(":");
    Type type = parse_type();
    if (&region != &graph_.body()) return define(name, region.add_parameter(std::move(type)));
    define(name, graph_.add_input(clause("as") ? in_.quoted() : name, std::move(type)));
    graph_.inputs.back().donated = clause("donated");
    if (clause("default")) graph_.inputs.back().fallback = parse_tensor();
  }

  void parse_output(Region& region) {
    Value* value = parse_reference();
    if (&region != &graph_.body()) return region.yield().set_input(region.results().size(), value);
    graph_.add_output(clause("as") ? in_.quoted() : value->name, value);
    const bool is_alias = clause("alias");
    if (!is_alias && !clause("state")) return;
    const std::vector<Value*> inputs = region.parameters();
    const auto input = std::ranges::find(inputs, parse_reference());
    if (input == inputs.end()) fail("an alias or state must name an input");
    graph_.outputs.back().kind = is_alias ? GraphOutput::Kind::Alias : GraphOutput::Kind::State;
    graph_.outputs.back().input = static_cast<int>(input - inputs.begin());
  }

  void parse_symbol() {
    const std::string name = in_.word();
    Range range;
    in_.expect("from");
    range.min = in_.integer();
    in_.expect("to");
    range.max = in_.integer();
    if (symbols_.contains(name) || range.min > range.max) fail("cannot declare symbol {}", name);
    symbols_.emplace(name, graph_.new_symbol(name, range));
  }

  Check parse_check() {
    Check check{{parse_size()}, {}};
    for (const char* token : {"==", "0", "else"}) in_.expect(token);
    while (in_.on_same_line() && (in_.peek() == '"' || in_.peek() == '(')) {
      if (in_.peek() == '"') {
        check.message.append(in_.quoted());
      } else {
        check.message.append(parse_factor());
      }
    }
    return check;
  }

  /// Returns the checks that the node needs.
  std::vector<Check> parse_node(Region& region) {
    std::vector<Declared> results;
    while (in_.peek() == '%') {
      results.push_back({parse_name(), std::nullopt});
      if (in_.accept(":")) results.back().type = parse_type();
      if (!in_.accept(",")) in_.expect("=");
    }
    const Op& op = graph_.ops().at(in_.word());
    std::vector<Value*> inputs;
    parse_list("(", ")", [&] { inputs.push_back(parse_reference()); });
    auto node = std::make_unique<Node>(op, inputs, parse_attributes(op));
    while (clause("after")) node->after.push_back(parse_earlier_node(region));
    while (clause("from")) node->origins.push_back({in_.quoted(), in_.quoted()});
    while (clause("region")) {
      auto inner = std::make_unique<Region>(&region);
      parse_region(*inner);
      node->add_region(std::move(inner));
    }

    Inference inference = infer(*node);
    if (inference.results.size() != results.size()) {
      fail("{} has {} results, not {}", op.name, inference.results.size(), results.size());
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Type& type = inference.results[i];
      if (results[i].type.value_or(type) != type) {
        fail("%{} has the type {}", results[i].name, type.str());
      }
      define(results[i].name, node->add_output(type));
    }
    region.insert(std::move(node), region.yield());
    return std::move(inference.checks);
  }

  Attributes parse_attributes(const Op& op) {
    Attributes attributes;
    for (const AttributeSpec& spec : op.attributes) {
      if (spec.fallback) attributes.set(spec.name, *spec.fallback);
    }
    if (in_.peek() != '{') return attributes;
    parse_list("{", "}", [&] {
      const std::string name = in_.word();
      const auto spec = std::ranges::find(op.attributes, name, &AttributeSpec::name);
      if (spec == op.attributes.end()) fail("{} has no attribute {}", op.name, name);
      in_.expect("=");
      attributes.set(name, parse_attribute(spec->kind));
    });
    return attributes;
  }

  Attribute parse_attribute(AttributeKind kind) {
    switch (kind) {
      case AttributeKind::Int: return parse_size();
      case AttributeKind::Ints: return parse_sizes("[", "]");
      case AttributeKind::Float: return in_.number();
      case AttributeKind::String: return in_.quoted();
      case AttributeKind::DType: return parse_dtype();
      case AttributeKind::Tensor: break;
    }
    return parse_tensor();
  }

  Tensor parse_tensor() {
    const Type type = parse_type();
    const std::optional<Ints> shape = constants_in(type.shape);
    if (!shape || type.count().constant() > static_cast<int64_t>(length_)) {
      fail("the text cannot hold a constant of {}", type.str());
    }
    const Tensor tensor(type.dtype, *shape);
    int64_t count = 0;
    parse_list("(", ")", [&] {
      if (count == tensor.size()) fail("too many elements for {}", type.str());
      if (is_float(type.dtype)) {
        set_number(tensor, count++, in_.number());
      } else {
        set_integer(tensor, count++, in_.integer());
      }
    });
    if (count != tensor.size()) fail("too few elements for {}", type.str());
    return tensor;
  }

  DType parse_dtype() {
    const std::string name = in_.word();
    const std::optional<DType> dtype = dtype_named(name);
    if (!dtype) fail("unknown element type {}", name);
    return *dtype;
  }

  Type parse_type() {
    Type type{parse_dtype(), parse_sizes("[", "]")};
    check_rank(type.rank());
    return type;
  }

  std::vector<Size> parse_sizes(std::string_view open, std::string_view close) {
    std::vector<Size> sizes;
    parse_list(open, close, [&] { sizes.push_back(parse_size()); });
    return sizes;
  }

  Size parse_size() {
    const Nesting nesting(depth_);
    Size sum = 0;
    for (int sign = in_.accept("-") ? -1 : 1; sign != 0;) {
      Size term = sign * parse_factor();
      while (in_.accept("*")) term *= parse_factor();
      sum += term;
      sign = in_.accept("-") ? -1 : static_cast<int>(in_.accept("+"));
    }
    return sum;
  }

  Size parse_factor() {
    if (std::isdigit(static_cast<unsigned char>(in_.peek())) != 0) return in_.integer();
    if (in_.accept("(")) {
      Size size = parse_size();
      in_.expect(")");
      return size;
    }
    const std::string name = in_.word();
    if (in_.peek() != '(') {
      if (!symbols_.contains(name)) symbols_.emplace(name, graph_.new_symbol(name));
      return symbols_.at(name);
    }
    using enum Atom::Kind;
    for (const Atom::Kind kind : {FloorDiv, Min, Max, IfZero, Broadcast}) {
      if (name == name_of(kind)) return tenon::apply(kind, parse_sizes("(", ")"));
    }
    fail("unknown function {}", name);
  }

  std::string parse_name() {
    in_.expect("%");
    return in_.peek() == '"' ? in_.quoted() : in_.word();
  }

  Value* parse_reference() {
    const std::string name = parse_name();
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    fail("%{} is not defined", name);
  }

  /// By one of its results, or by a symbol that it binds.
  Node* parse_earlier_node(const Region& region) {
    if (in_.peek() == '%') return parse_reference()->producer();
    const Size symbol = parse_factor();
    for (Node* node : region.nodes()) {
      if (std::ranges::count(node->binds(), symbol) != 0) return node;
    }
    fail("no earlier node binds {}", symbol.str());
  }

  void define(const std::string& name, Value* value) {
    if (!scopes_.back().emplace(name, value).second) fail("%{} is defined twice", name);
    value->name = name;
  }

  Scanner in_;
  IrGraph& graph_;
  std::size_t length_;
  int depth_ = 0;
  std::vector<std::unordered_map<std::string, Value*>> scopes_;
  std::unordered_map<std::string, Size> symbols_;
};

}  // namespace

IrGraph parse(std::string_view text, const Registry& ops) {
  IrGraph graph(ops);
  Parser(text, graph).run();
  verify(graph);
  return graph;
}

}  // namespace tenon
