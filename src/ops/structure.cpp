// Operators that compute nothing of their own: constants, sizes, copies and fused groups.
#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {
namespace {

void infer_sizes(Inference& in) {
  const Shape shape = shape_of(in.attributes.integers("shape"));
  if (product(shape) != std::ssize(in.attributes.sizes("values")) || product(shape) == 0) {
    fail("the values do not fill the shape {}", list_text(shape));
  }
  if (is_float(in.attributes.dtype("dtype"))) fail("sizes are integers");
  in.result(in.attributes.dtype("dtype"), shape);
}

Expr pick_size(const Element& e) {
  const std::vector<Size>& values = e.attributes().sizes("values");
  const Size position = flatten(e.index, e.result().shape);
  Expr picked = Expr::integer(e.result().dtype, values[0]);
  for (int64_t i = 1; i < std::ssize(values); ++i) {
    picked = select(equal(position, Size(i)), Expr::integer(e.result().dtype, values[i]), picked);
  }
  return picked;
}

void infer_fused(Inference& in) {
  const Region& body = in.node.region();
  const std::vector<Value*> parameters = body.parameters();
  if (parameters.size() != in.node.inputs().size() || body.results().empty()) {
    fail("the body needs one parameter for each input, and a result");
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i]->type != in.type(i)) fail("input {} does not match its parameter", i);
  }
  for (const Value* result : body.results()) in.results.push_back(result->type);
}

/// The strictest demand of the nodes inside.
Strides fused_strides(const Node& node, std::size_t input) {
  Strides strides = Strides::Any;
  for (const Use& use : node.region().parameters()[input]->uses()) {
    strides = std::max(strides, strides_needed(*use.user, use.operand));
  }
  return strides;
}

}  // namespace

void define_structure(Registry& ops) {
  using Kind = AttributeKind;
  ops.op("Constant").attribute("value", Kind::Tensor).form(Form::Constant).infer([](Inference& in) {
    in.results.push_back(type_of(in.attributes.tensor("value")));
  });

  ops.op("Replaceable")
      .attribute("number", Kind::Int)
      .attribute("dtype", Kind::DType)
      .attribute("shape", Kind::Ints)
      .form(Form::Constant)
      .infer([](Inference& in) {
        in.result(in.attributes.dtype("dtype"), shape_of(in.attributes.integers("shape")));
      });

  ops.op("Sizes")
      .attribute("dtype", Kind::DType)
      .attribute("shape", Kind::Ints)
      .attribute("values", Kind::Ints)
      .infer(infer_sizes)
      .element(pick_size);

  ops.op("ReadSizes")
      .input("X", integers | boolean, Strides::Dense)
      .attribute("binds", Kind::Ints)
      .form(Form::ReadSizes)
      .infer([](Inference& in) {
        const Size count = std::ssize(in.node.binds());
        in.require(equals(in.type().count(), count), "expected {} values, not {}", count,
                   in.type());
      });

  ops.op("TensorMove")
      .input("X", any_type)
      .attribute("pinned", Size(0))
      .infer([](Inference& in) { in.results.push_back(in.type()); })
      .element([](const Element& e) { return e.read(0, e.index); })
      .form(Form::Copy);

  ops.op("Fused")
      .input("operands", any_type)
      .variadic(0)
      .regions(1)
      .form(Form::Fused)
      .infer(infer_fused)
      .strides(fused_strides);
}

}  // namespace tenon
