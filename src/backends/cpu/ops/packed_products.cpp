// The `pack` stage turns MatMul and Conv into PackedMatMul and PackedConv,
// whose right operand is [batch..., panels, depth, width]: its columns cut into panels
// as wide as the register tile. For a dot-product instruction, `group` neighbours along the depth
// lie side by side, so the last two sizes become depth / group and width * group. Zeros fill up the
// last group, or in a convolution the last of each tap.
//
// Their operands may be narrower than `sums`, the type of the result.
#include <algorithm>

#include "backends/cpu/instructions.h"
#include "backends/cpu/ops/ops.h"
#include "ops/products.h"
#include "ops/window.h"
#include "support/error.h"

namespace tenon {
namespace {

/// Above this, reading an image one channel plane at a time costs more than transposing it.
constexpr int64_t max_strided_channels = 4;

/// The matrices that input 1 was packed from, whose depth is `runs` runs of `length` elements.
Type unpacked(Inference& in, const Size& runs, const Size& length) {
  const Shape& packed = in.shape(1);
  if (packed.size() < 3 || !packed.back().is_constant()) fail("{} is not packed", in.type(1).str());
  const Size& columns = in.attributes.size("columns");
  const int64_t group = in.attributes.integer("group");
  const DType sums = in.attributes.dtype("sums");
  const auto fits = [&](const MatrixInstruction& instruction) {
    return instruction.left == in.dtype(0) && instruction.right == in.dtype(1) &&
           instruction.sums == sums && instruction.depth == group;
  };
  if (group != 1 && std::ranges::none_of(MatrixInstruction::dot_products(), fits))
    fail("there is no dot product of {} such elements", group);
  in.require(equals(packed[packed.size() - 3], ceil_div(columns, floor_div(packed.back(), group))),
             "{} does not hold {} columns", in.type(1), columns);
  in.require(equals(packed[packed.size() - 2], runs * ceil_div(length, group)),
             "{} does not fit {}", in.type(1), in.type());
  return {in.dtype(1), concatenated(part(packed, 0, -3), {runs * length, columns})};
}

void infer_pack(Inference& in) {
  const int64_t width = in.attributes.integer("width");
  const int64_t group = in.attributes.integer("group");
  if (in.type().rank() < 2 || width < 1 || group < 1) fail("cannot pack {}", in.type().str());
  const Shape panels{ceil_div(in.shape().back(), width), ceil_div(in.shape().end()[-2], group),
                     width * group};
  in.result(in.dtype(), concatenated(part(in.shape(), 0, -2), panels));
}

Expr pack_element(const Element& e) {
  const Index inner = part(e.index, -3);
  const Size& group = e.attributes().size("group");
  const Size column = inner[0] * e.attributes().size("width") + floor_div(inner[2], group);
  const Size row = inner[1] * group + floor_mod(inner[2], group);
  const Size& rows = e.shape().end()[-2];
  Expr inside = less(column, e.shape().back());
  if (floor_mod(rows, group) != 0) inside = inside & less(row, rows);
  return e.load(0, as_exprs(concatenated(part(e.index, 0, -3), {row, column})), inside);
}

void infer_from_panels(Inference& in) {
  const Shape& shape = in.attributes.sizes("shape");
  if (shape.size() != 2 || in.shape() != Shape{product(shape)} ||
      in.attributes.integer("width") < 1)
    fail("{} does not hold the matrix {}", in.type().str(), list_text(shape));
  in.result(in.dtype(), shape);
}

Expr from_panels_element(const Element& e) {
  const Shape& shape = e.result().shape;
  const Size& width = e.attributes().size("width");
  const Size first = floor_div(e.index[1], width) * width;
  const Size own_width = floor_mod(shape[1], width) == 0 ? width : min(width, shape[1] - first);
  return e.load(0, as_exprs({first * shape[0] + e.index[0] * own_width + e.index[1] - first}));
}

void infer_panel_columns(Inference& in) {
  const int64_t group = in.attributes.integer("group");
  const Shape& matrix = in.attributes.sizes("matrix");
  const Shape& packed = in.shape();
  if (packed.size() != 3 || matrix.size() != 2 || group < 1 ||
      packed[1] != ceil_div(matrix[0], group) ||
      !known_at_most(matrix[1], packed[0] * floor_div(packed[2], group))) {
    fail("{} does not hold the matrix {}", in.type().str(), list_text(matrix));
  }
  in.result(in.dtype(), concatenated(in.shape(1), {matrix[0]}));
}

Expr panel_columns_element(const Element& e) {
  const Size& group = e.attributes().size("group");
  const Expr width = floor_div(e.shape()[2], group);
  const Expr column = e.checked(e.read(1, part(e.index, 0, -1)), e.attributes().sizes("matrix")[1]);
  const Size& row = e.index.back();
  return e.load(0, {column / width, floor_div(row, group),
                    column % width * Expr(group) + Expr(floor_mod(row, group))});
}

void infer_packed_matmul(Inference& in) {
  const Size depth = in.shape().empty() ? 0 : in.shape().back();
  infer_product(in, unpacked(in, 1, depth), in.attributes.dtype("sums"));
}

/// The weights are packed from [groups, kernel taps * input channels, output channels] of a group.
void infer_packed_conv(Inference& in) {
  const Window window = Window::of(in.node);
  if (in.type(1).rank() != 4 || in.type().rank() < 2)
    fail("{} are not packed weights for {}", in.type(1).str(), in.type().str());
  const Size& groups = in.shape(1)[0];
  const Size& channels = in.shape().back();
  const int64_t joined = in.attributes.integer("joined");
  if (joined < 1) fail("cannot join {} groups", joined);
  const Type weights = unpacked(in, product(window.kernel), floor_div(channels, groups * joined));
  if (joined > 1 && (in.shape(1)[1] != 1 || floor_mod(weights.shape.back(), joined) != 0))
    fail("{} is not one panel of {} groups", in.type(1).str(), joined);
  in.result(in.attributes.dtype("sums"), window.infer(in, groups * weights.shape.back()));
  in.require(equals(floor_mod(channels, groups * joined), 0), "weights {} do not fit the input {}",
             in.type(1), in.type());
}

Size product_flops(const Node& node) {
  const Shape& packed = node.input(1)->shape();
  return 2 * node.output()->type.count() * packed[packed.size() - 2] *
         node.attributes.size("group");
}

Strides conv_strides(const Node& node, std::size_t input) {
  if (input == 1) return Strides::Dense;
  if (node.attributes.size("group") != 1 || node.attributes.size("joined") != 1)
    return Strides::UnitInner;
  return known_at_most(node.input()->shape().back(), max_strided_channels) ? Strides::Any
                                                                           : Strides::UnitInner;
}

}  // namespace

void define_packed_products(Registry& ops) {
  using Kind = AttributeKind;
  ops.op("Pack")
      .input("X", numeric | narrow_types | boolean)
      .attribute("width", Kind::Int)
      .attribute("group", Size(1))
      .infer(infer_pack)
      .element(pack_element)
      .packing();

  // A matrix from a list of its panels, the last of which may be narrower.
  ops.op("FromPanels")
      .input("X", numeric | narrow_types | boolean)
      .attribute("shape", Kind::Ints)
      .attribute("width", Kind::Int)
      .infer(infer_from_panels)
      .element(from_panels_element)
      .unpacking();

  // Gathers columns of a `matrix` from its panels. Each becomes a row of the result.
  ops.op("PanelColumns")
      .input("panels", numeric)
      .input("indices", {DType::I32, DType::I64})
      .attribute("matrix", Kind::Ints)
      .attribute("group", Size(1))
      .infer(infer_panel_columns)
      .element(panel_columns_element)
      .unpacking()
      .checking_indices();

  ops.op("PackedMatMul")
      .input("A", numeric, Strides::UnitInner)
      .input("B", numeric, Strides::Dense)
      .attribute("group", Size(1))
      .attribute("sums", Kind::DType)
      .attribute("columns", Kind::Int)
      .infer(infer_packed_matmul)
      .family("matmul", product_flops);

  Window::declare(ops.op("PackedConv"))
      .input("X", numeric)
      .input("W", numeric)
      .attribute("group", Size(1))
      .attribute("sums", Kind::DType)
      .attribute("columns", Kind::Int)
      // Above 1, a group fits one vector, and is made of this many that keep to their own channels.
      .attribute("joined", Size(1))
      // Whether a tile leaves out a tap that lies wholly in the padding. The weights must be
      // finite.
      .attribute("skips_padding", Size(0))
      .infer(infer_packed_conv)
      .strides(conv_strides)
      .family("conv", product_flops);
}

}  // namespace tenon
