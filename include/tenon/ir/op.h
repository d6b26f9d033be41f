// Operator definitions. One `Op` holds all that Tenon knows of an operator: its signature, its
// inference, its effect on memory and how it is computed. Passes ask it, and list no names.
#pragma once

#include <functional>
#include <map>

#include "tenon/ir/axis_rule.h"
#include "tenon/ir/expr.h"
#include "tenon/ir/graph.h"

namespace tenon {

class Builder;

/// What an operator's inference sees of a node, and where it reports.
class Inference {
 public:
  explicit Inference(const Node& node) : node(node), attributes(node.attributes) {}

  const Node& node;
  const Attributes& attributes;
  std::vector<Type> results;
  std::vector<Check> checks;

  const Type& type(std::size_t input = 0) const { return node.input(input)->type; }
  const Shape& shape(std::size_t input = 0) const { return type(input).shape; }
  DType dtype(std::size_t input = 0) const { return type(input).dtype; }
  void result(DType dtype, Shape shape) { results.push_back({dtype, std::move(shape)}); }

  /// Fails now if the condition cannot hold, and leaves a check for the run if it may not.
  template <class... Args>
  void require(const Condition& condition, std::string_view format, const Args&... args) {
    if (!condition.is_certain()) add_check({condition, Message(format, args...)});
  }
  /// Requires `a == b`, and returns the simpler of the two.
  template <class... Args>
  Size same(const Size& a, const Size& b, std::string_view format, const Args&... args) {
    require(equals(a, b), format, args...);
    return b.is_constant() ? b : a;
  }
  /// NumPy's broadcasting. `a` and `b` name the whole operands in a message.
  Shape broadcast(const Shape& x, const Shape& y, const Type& a, const Type& b);
  /// The shape to which all inputs broadcast.
  Shape broadcast_inputs();

 private:
  void add_check(Check check);
};

/// Gives a definition access to the elements of its inputs.
class ElementSource {
 public:
  virtual ~ElementSource() = default;
  /// The element at `index`, which must be in range. Its producer may be computed on the spot.
  virtual Expr read(const Value& value, const Index& index) = 0;
  /// The same from memory, at an index that may depend on data. Zero where `guard` is false.
  virtual Expr load(const Value& value, const std::vector<Expr>& index, const Expr& guard) = 0;
  /// Wraps a negative index, and makes the run fail on one that is out of range.
  virtual Expr checked(const Node& node, const Expr& index, const Size& extent) = 0;
  /// The axes of a reduction that is computed for the element at `index`.
  virtual Index new_axes(const Shape& extents, const Index& index) = 0;
};

/// One element of a node's result, as its definition sees it.
struct Element {
  const Node& node;
  const Index& index;
  ElementSource& source;

  const Attributes& attributes() const { return node.attributes; }
  const Shape& shape(std::size_t input = 0) const { return node.input(input)->shape(); }
  const Type& result() const { return node.output()->type; }

  Expr read(std::size_t input, const Index& at) const {
    return source.read(*node.input(input), at);
  }
  /// The element of `input` that broadcasts to this one.
  Expr operator[](std::size_t input) const {
    return read(input, broadcast_index(index, result().shape, shape(input)));
  }
  Expr load(std::size_t input, const std::vector<Expr>& at,
            const Expr& guard = Expr::integer(DType::Bool, 1)) const {
    return source.load(*node.input(input), at, guard);
  }
  Expr checked(const Expr& position, const Size& extent) const;
  Index axes(const Shape& extents) const { return source.new_axes(extents, index); }
};

inline std::vector<Expr> as_exprs(const Index& index) { return {index.begin(), index.end()}; }

/// One write of an operator that overwrites its first input.
struct Update {
  std::vector<Expr> index;
  Expr value;
};

/// The strides that a kernel can work with.
enum class Strides : std::uint8_t {
  Any,
  UnitInner,  // the last axis is contiguous
  Dense,
};

/// How an operator is computed, and so what it does to memory.
enum class Form : std::uint8_t {
  Constant,    // its result is in the file
  View,        // its result lies inside its input
  Element,     // a scalar expression for each element of a fresh result
  Update,      // must overwrite its first input
  Family,      // a tuned kernel that writes a fresh result
  Host,        // plain C++ in the runtime, which writes a fresh result
  Collective,  // an exchange with the other ranks, which writes a fresh result
  Fused,       // one kernel that computes its region
  Decomposed,  // becomes other operators before code is generated
  Copy,
  Gathering,  // its inputs lie side by side inside its result
  ReadSizes,  // binds symbols to the elements of its input
  If,
  Loop,
  Yield,
};

/// A meaning that general passes reason about, beyond what the form and the axes tell them. It
/// promises the operands and attributes that are named here.
enum class Role : std::uint8_t {
  None,
  Cast,           // converts its operand's numbers to the result's type
  Reshape,        // shows its operand's elements in the same order, as `shape`
  Slice,          // shows `shape` elements of its operand, from `starts` on and `steps` apart
  MatrixProduct,  // multiplies two stacks of matrices
  Lookup,         // picks from its first operand, along `axis`, the positions in its second
  Coordinates,    // the same, by coordinates on the leading axes after `batch_dims`
  Scaling,        // multiplies its two operands, element by element
  Choice,         // takes its second operand where the first is true, and else its third
  Attention,      // has the operands and attributes that src/ops/attention.cpp gives
  PageCheck,      // fails a run whose page table is unsound; see src/ops/paged_attention.cpp
  PageWrite,      // writes rows into a pool, at the places that a PageCheck gives
  PageRead,       // attends over the pools that follow its page table
};

struct InputSpec {
  std::string name;
  DTypeSet allowed;
  /// An earlier input whose element type this one must have.
  std::optional<std::size_t> same_as;
  Strides strides = Strides::Any;
};

struct AttributeSpec {
  std::string name;
  AttributeKind kind;
  std::optional<Attribute> fallback;
};

using IndexMap = std::function<Index(const Node&, const Index&)>;

struct Op {
  std::string name;
  Form form = Form::Element;
  std::vector<InputSpec> inputs;
  /// How many inputs may be given. Past the end of `inputs`, the last one repeats.
  std::size_t min_inputs = 0;
  std::size_t max_inputs = 0;
  std::vector<AttributeSpec> attributes;
  std::size_t region_count = 0;
  std::function<void(Inference&)> infer;

  /// Each element depends only on the input elements that broadcast to it.
  bool is_elementwise = false;
  bool is_commutative = false;
  /// It lays data out for a kernel, so it is worth folding however much padding that adds.
  bool is_packing = false;
  /// It reads packed data for a kernel that it is fused into. Folding it would undo the packing.
  bool is_unpacking = false;
  /// Each run of each node gives another result, so it is never folded or merged.
  bool is_random = false;
  /// An index out of range fails the run, so computing only a part could hide an error.
  bool checks_indices = false;
  Role role = Role::None;
  AxisRule axes;

  std::function<Expr(const Element&)> element;
  /// For a view: where an element of the result lies in the input.
  IndexMap source_index;
  /// For a view that shows each input element exactly once: the inverse of `source_index`.
  IndexMap result_index;
  /// For a view that may show one input element several times, and so cannot be written through.
  bool repeats_elements = false;
  /// For an update: one write for each element of input `update_domain`.
  std::function<Update(const Element&)> update;
  std::size_t update_domain = 0;
  std::function<std::vector<Value*>(Builder&, const Node&)> decompose;
  /// For a gathering: where each input starts in the result.
  std::function<std::vector<Index>(const Node&)> part_origins;
  /// The name of its host kernel, which gets every attribute that is not a tensor.
  std::string host_kernel;
  /// For a kernel family: its name in `codegen`, and the arithmetic that it does.
  std::string family;
  std::function<Size(const Node&)> flops;
  /// Overrides `InputSpec::strides` where the answer depends on the node.
  std::function<Strides(const Node&, std::size_t input)> strides;

  const InputSpec& input(std::size_t i) const { return inputs[std::min(i, inputs.size() - 1)]; }
  bool is_control_flow() const { return form == Form::If || form == Form::Loop; }
};

const Op& yield_op();
Strides strides_needed(const Node& node, std::size_t input);
Strides result_strides_needed(const Node& node);
/// Whether the node reads `input` only at the position that it is about to write, so that its
/// result may take that input's place.
bool may_overwrite(const Node& node, std::size_t input);

/// Fills in an `Op`, one clause at a time.
class Definition {
 public:
  explicit Definition(Op& op) : op_(op) {}

  Definition& input(std::string name, DTypeSet allowed, Strides strides = Strides::Any);
  /// An input with the element type of the earlier input `same_as`.
  Definition& input(std::string name, std::string_view same_as, Strides strides = Strides::Any);
  /// The last input may be left out, or given `at_least` times and more.
  Definition& optional();
  Definition& variadic(std::size_t at_least = 1);
  Definition& attribute(std::string name, AttributeKind kind);
  Definition& attribute(std::string name, Attribute fallback);
  Definition& regions(std::size_t count);
  Definition& infer(std::function<void(Inference&)> inference);
  Definition& commutative();
  Definition& packing();
  Definition& unpacking();
  Definition& repeating();
  Definition& random();
  Definition& checking_indices();
  Definition& role(Role role);
  /// How axes pass through it. Without this clause, none passes unless it is elementwise or a view.
  Definition& axes(AxisRule rule);
  Definition& axes(AxisRule::Follow follow);
  Definition& host(std::string kernel);
  Definition& form(Form form);
  Definition& strides(std::function<Strides(const Node&, std::size_t input)> strides);

  /// Inputs broadcast, and the expression's type is the result's. `compute` takes one `Expr` for
  /// each input, or the `Element` if it needs attributes.
  template <class Compute>
  Definition& elementwise(Compute compute) {
    return set_elementwise([compute](const Element& e) -> Expr {
      if constexpr (std::is_invocable_v<Compute, const Element&>) {
        return compute(e);
      } else if constexpr (std::is_invocable_v<Compute, Expr>) {
        return compute(e[0]);
      } else if constexpr (std::is_invocable_v<Compute, Expr, Expr>) {
        return compute(e[0], e[1]);
      } else {
        return compute(e[0], e[1], e[2]);
      }
    });
  }
  Definition& element(std::function<Expr(const Element&)> compute);
  Definition& view(IndexMap source_index, IndexMap result_index = {});
  Definition& update(std::size_t domain, std::function<Update(const Element&)> write);
  Definition& decompose(std::function<std::vector<Value*>(Builder&, const Node&)> expand);
  Definition& gathering(std::function<std::vector<Index>(const Node&)> part_origins);
  Definition& family(std::string name, std::function<Size(const Node&)> flops);

 private:
  Definition& set_elementwise(std::function<Expr(const Element&)> compute);
  Op& op_;
};

class Registry {
 public:
  Definition op(const std::string& name) { return Definition(add({.name = name})); }
  /// Refuses a name that is taken.
  Op& add(Op op);
  const Op* find(std::string_view name) const;
  const Op& at(std::string_view name) const;
  const std::map<std::string, Op, std::less<>>& all() const { return ops_; }

 private:
  std::map<std::string, Op, std::less<>> ops_;
};

/// Checks a node against its operator's signature, and infers its results.
Inference infer(const Node& node);

}  // namespace tenon
