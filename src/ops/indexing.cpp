// Operators that move elements about: joining, padding, gathering and scattering.
#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {
namespace {

int64_t axis_of(const Node& node) {
  const int64_t axis = node.attributes.integer("axis");
  if (normal_axis(axis, node.input()->rank()) != axis) fail("the axis must count from the front");
  return axis;
}

void infer_concat(Inference& in) {
  const int64_t joined = axis_of(in.node);
  Shape shape = in.shape();
  for (std::size_t i = 1; i < in.node.inputs().size(); ++i) {
    if (in.dtype(i) != in.dtype() || in.shape(i).size() != shape.size()) {
      fail("cannot join {} with {}", in.type().str(), in.type(i).str());
    }
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      shape[axis] = axis == joined ? shape[axis] + in.shape(i)[axis]
                                   : in.same(shape[axis], in.shape(i)[axis],
                                             "cannot join {} with {} along axis {}", in.type(),
                                             in.type(i), Size(joined));
    }
  }
  in.result(in.dtype(), shape);
}

std::vector<Index> concat_origins(const Node& node) {
  const int64_t axis = axis_of(node);
  std::vector<Index> origins;
  Index origin(node.input()->rank());
  for (const Value* input : node.inputs()) {
    origins.push_back(origin);
    origin[axis] += input->shape()[axis];
  }
  return origins;
}

Expr concat_element(const Element& e) {
  const int64_t axis = axis_of(e.node);
  const std::vector<Index> origins = concat_origins(e.node);
  Expr element = Expr::number(e.result().dtype, 0);
  for (std::size_t i = 0; i < origins.size(); ++i) {
    Index source = e.index;
    source[axis] = source[axis] - origins[i][axis];
    const Expr inside = within(source[axis], e.shape(i)[axis]);
    element = select(inside, e.load(i, as_exprs(source), inside), element);
  }
  return element;
}

void infer_pad(Inference& in) {
  const Shape& before = in.attributes.sizes("before");
  const Shape& after = in.attributes.sizes("after");
  const std::string& mode = in.attributes.text("mode");
  if (mode != "constant" && mode != "edge" && mode != "reflect" && mode != "wrap") {
    fail("unknown padding mode {}", mode);
  }
  Shape shape = in.shape();
  if (before.size() != shape.size() || after.size() != shape.size() || in.type(1).rank() != 0) {
    fail("needs two pads for each axis of {}, and a scalar to fill with", in.type().str());
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] += before[axis] + after[axis];
    if (mode == "constant" || shape[axis] == in.shape()[axis]) continue;
    in.require(either(equals(shape[axis], 0), at_most(1, in.shape()[axis])),
               "cannot pad {} with its own elements", in.type());
  }
  in.result(in.dtype(), shape);
}

Expr pad_element(const Element& e) {
  const std::string& mode = e.attributes().text("mode");
  Index source;
  Expr inside = Expr::integer(DType::Bool, 1);
  for (std::size_t axis = 0; axis < e.index.size(); ++axis) {
    const Size& size = e.shape()[axis];
    Size position = e.index[axis] - e.attributes().sizes("before")[axis];
    if (mode == "constant") {
      inside = inside & within(position, size);
    } else if (mode == "edge") {
      position = min(max(position, 0), size - 1);
    } else if (mode == "wrap") {
      position = floor_mod(position, size);
    } else if (within(position, size).as_size() == nullptr || size != e.result().shape[axis]) {
      const Size period = max(2 * size - 2, 1);
      const Size widest =
          max(e.attributes().sizes("before")[axis], e.attributes().sizes("after")[axis]);
      // A margin that is narrower than the row is mirrored only once, which takes no division.
      const Size phase =
          known_at_most(widest + 1, size) ? max(position, -position) : floor_mod(position, period);
      position = min(phase, period - phase);
    }
    source.push_back(position);
  }
  return select(inside, e.load(0, as_exprs(source), inside), e.read(1, {}));
}

void infer_gather(Inference& in) {
  const int64_t axis = axis_of(in.node);
  in.result(in.dtype(), concatenated(concatenated(part(in.shape(), 0, axis), in.shape(1)),
                                     part(in.shape(), axis + 1)));
}

Expr gather_element(const Element& e) {
  const int64_t axis = axis_of(e.node);
  const int64_t end = axis + std::ssize(e.shape(1));
  std::vector<Expr> source = as_exprs(part(e.index, 0, axis));
  source.push_back(e.checked(e.read(1, part(e.index, axis, end)), e.shape()[axis]));
  return e.load(0, concatenated(source, as_exprs(part(e.index, end))));
}

/// Where each row is read many times, it pays to bring its elements together first.
Strides gather_strides(const Node& node, std::size_t input) {
  constexpr double many = 4;
  const Type& data = node.input()->type;
  const bool repeats_rows = input == 0 && axis_of(node) + 1 < data.rank() &&
                            node.output()->type.count().typical() >= many * data.count().typical();
  return repeats_rows ? Strides::UnitInner : Strides::Any;
}

/// The indices' axes stand in the result where the data has `axis`.
Passage through_gather(const Node& node, int64_t axis) {
  const int64_t first = axis_of(node);
  const int64_t index_rank = node.input(1)->rank();
  if (axis < first) return {{axis, std::nullopt}};
  if (axis < first + index_rank) return {{std::nullopt, axis - first}};
  return {{axis - index_rank + 1, std::nullopt}};
}

/// Indices that are shorter than the data cover only its start, and do not broadcast.
std::optional<Passage> through_element_indices(const Node& node, int64_t axis) {
  if (axis == axis_of(node) || node.input(0)->shape()[axis] != node.input(1)->shape()[axis])
    return std::nullopt;
  return Passage::aligned(node, axis);
}

/// The indices of GatherElements and ScatterElements stay inside the data on the other axes.
void check_element_indices(Inference& in) {
  if (in.type(1).rank() != in.type().rank()) {
    fail("indices {} and data {} differ in rank", in.type(1).str(), in.type().str());
  }
  for (int64_t axis = 0; axis < in.type().rank(); ++axis) {
    if (axis == axis_of(in.node)) continue;
    in.require(at_most(in.shape(1)[axis], in.shape()[axis]), "indices {} reach outside data {}",
               in.type(1), in.type());
  }
}

std::vector<Expr> element_position(const Element& e) {
  const int64_t axis = axis_of(e.node);
  std::vector<Expr> position = as_exprs(e.index);
  position[axis] = e.checked(e.read(1, e.index), e.shape()[axis]);
  return position;
}

/// The shape of the slices that the coordinates in input 1 pick out, as in GatherND.
Shape sliced_shape(Inference& in, int64_t batch_rank) {
  const Shape& indices = in.shape(1);
  if (batch_rank < 0 || batch_rank >= std::ssize(indices) || !indices.back().is_constant() ||
      batch_rank + indices.back().constant() > in.type().rank()) {
    fail("{} cannot hold coordinates into {}", in.type(1).str(), in.type().str());
  }
  for (int64_t axis = 0; axis < batch_rank; ++axis) {
    in.require(equals(indices[axis], in.shape()[axis]), "{} and {} differ in a batch size",
               in.type(), in.type(1));
  }
  return concatenated(part(indices, 0, -1),
                      part(in.shape(), batch_rank + indices.back().constant()));
}

std::vector<Expr> sliced_position(const Element& e, int64_t batch_rank) {
  const int64_t outer_rank = std::ssize(e.shape(1)) - 1;
  std::vector<Expr> position = as_exprs(part(e.index, 0, batch_rank));
  for (int64_t k = 0; k < e.shape(1).back().constant(); ++k) {
    const Expr coordinate = e.read(1, concatenated(part(e.index, 0, outer_rank), {k}));
    position.push_back(e.checked(coordinate, e.shape()[batch_rank + k]));
  }
  return concatenated(position, as_exprs(part(e.index, outer_rank)));
}

const std::map<std::string, std::optional<ExprKind>, std::less<>>& scatter_reductions() {
  static const std::map<std::string, std::optional<ExprKind>, std::less<>> reductions = {
      {"none", std::nullopt},
      {"add", ExprKind::Add},
      {"mul", ExprKind::Mul},
      {"min", ExprKind::Min},
      {"max", ExprKind::Max}};
  return reductions;
}

void infer_scatter(Inference& in, const Shape& updates) {
  const std::string& reduction = in.attributes.text("reduction");
  if (!scatter_reductions().contains(reduction)) fail("unknown reduction {}", reduction);
  if (reduction != "none" && in.dtype() == DType::StringId) fail("strings have no arithmetic");
  if (updates.size() != in.shape(2).size()) {
    fail("updates {} should have the shape {}", in.type(2).str(), list_text(updates));
  }
  for (std::size_t axis = 0; axis < updates.size(); ++axis) {
    in.require(equals(updates[axis], in.shape(2)[axis]), "updates {} should have the shape {}",
               in.type(2), updates);
  }
  in.results.push_back(in.type());
}

Update scatter_to(const Element& e, const std::vector<Expr>& position) {
  const Expr value = e.read(2, e.index);
  const std::optional<ExprKind> combine = scatter_reductions().at(e.attributes().text("reduction"));
  return {position, combine ? binary(*combine, e.load(0, position), value) : value};
}

void define_gathers(Registry& ops) {
  const auto gather = [&](const char* name) {
    return ops.op(name).input("data", any_type).input("indices", index_types).checking_indices();
  };
  gather("Gather")
      .attribute("axis", Size(0))
      .infer(infer_gather)
      .strides(gather_strides)
      .role(Role::Lookup)
      .axes(
          {.follow = through_gather, .reorderable_operands = 1, .attributes_naming_axes = {"axis"}})
      .element(gather_element);

  gather("GatherElements")
      .attribute("axis", Size(0))
      .axes(through_element_indices)
      .infer([](Inference& in) {
        check_element_indices(in);
        in.result(in.dtype(), in.shape(1));
      })
      .element([](const Element& e) { return e.load(0, element_position(e)); });

  gather("GatherND")
      .attribute("batch_dims", Size(0))
      .role(Role::Coordinates)
      .infer([](Inference& in) {
        in.result(in.dtype(), sliced_shape(in, in.attributes.integer("batch_dims")));
      })
      .element([](const Element& e) {
        return e.load(0, sliced_position(e, e.attributes().integer("batch_dims")));
      });

  const auto scatter = [&](const char* name) {
    return gather(name).input("updates", "data").attribute("reduction", std::string("none"));
  };
  scatter("ScatterElements")
      .attribute("axis", Size(0))
      .axes(through_element_indices)
      .infer([](Inference& in) {
        check_element_indices(in);
        infer_scatter(in, in.shape(1));
      })
      .update(2, [](const Element& e) { return scatter_to(e, element_position(e)); });

  scatter("ScatterND")
      .infer([](Inference& in) { infer_scatter(in, sliced_shape(in, 0)); })
      .update(2, [](const Element& e) { return scatter_to(e, sliced_position(e, 0)); });
}

}  // namespace

void define_indexing(Registry& ops) {
  ops.op("Concat")
      .input("inputs", any_type)
      .variadic()
      .attribute("axis", AttributeKind::Int)
      .infer(infer_concat)
      .axes(AxisRule::along("axis").in_any_order())
      .element(concat_element)
      .gathering(concat_origins);

  ops.op("Pad")
      .input("X", any_type)
      .input("fill", "X")
      .attribute("before", AttributeKind::Ints)
      .attribute("after", AttributeKind::Ints)
      .attribute("mode", std::string("constant"))
      .infer(infer_pad)
      .axes(AxisRule().in_any_order({"before", "after"}))
      .element(pad_element);

  // 0, 1, 2 and so on.
  ops.op("Iota")
      .attribute("count", AttributeKind::Int)
      .infer([](Inference& in) { in.result(DType::I64, {in.attributes.size("count")}); })
      .element([](const Element& e) { return Expr(e.index[0]); });

  define_gathers(ops);
}

}  // namespace tenon
