#include "frontends/onnx/lift/quantised.h"

#include <algorithm>

#include "frontends/onnx/lift/casts.h"
#include "frontends/onnx/lift/windows.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "ir/editing.h"
#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon::onnx {
namespace {

using enum DType;

/// Smaller constants are not worth packing.
constexpr int64_t min_packed_elements = 4096;

/// Nothing for a zero point that is known to be zero.
std::optional<Term> unless_zero(const std::optional<Term>& zero) {
  const Tensor* tensor = zero ? constant_in(*zero) : nullptr;
  const auto is_clear = [](std::byte b) { return b == std::byte{0}; };
  return tensor != nullptr && std::ranges::all_of(bytes_in(*tensor), is_clear) ? std::nullopt
                                                                               : zero;
}

bool is_worth_packing(const Term& x) {
  return bits_of(x.dtype()) <= 4 && is_constant_expression(x) &&
         known_at_most(min_packed_elements, x.type().count());
}

Term pack_planes(const Term& x, int64_t axis) {
  return call("PackPlanes", {x}, {{"axis", Size(axis)}});
}

/// Codes of a narrow type, from their bits in i32.
Term from_fields(const Term& fields, DType narrow) { return reinterpret(cast(fields, U8), narrow); }

/// The same codes, which if they are a large constant of under a byte each stay packed in the file.
Term kept_packed(const Term& x) {
  if (!is_worth_packing(x)) return x;
  const Term planes = unpack_fields(unsqueeze(pack_planes(x, 0), {0}), 0, bits_of(x.dtype()));
  const Term rows =
      reshape(planes, concatenated({planes.size(0) * planes.size(1)}, part(x.shape(), 1)));
  return from_fields(slice(rows, 0, 0, x.size(0)), x.dtype());
}

/// Shapes a scale or zero point to broadcast over `x`.
Term spread(Call& node, const Term& parameter, const Term& x) {
  const int64_t block = node.integer("block_size", 0);
  const int64_t given_axis = node.integer("axis", 1);
  if (block < 0) fail("block_size cannot be negative");
  if (parameter.type().count() == 1) return reshape(parameter, {});
  const int64_t axis = normal_axis(given_axis, x.rank());
  if (block > 0) {
    require_rank(parameter, x.rank());
    return per_block(parameter, axis, block, x.size(axis));
  }
  require_rank(parameter, 1);
  return along(parameter, axis, x.rank());
}

/// With its scale converted to `precision`.
Quantisation read_quantisation(Call& node, DType precision) {
  const Term x = node.input();
  Quantisation result{convert(spread(node, node.input(1), x), precision)};
  if (const auto zero = unless_zero(node.optional_input(2))) result.zero = spread(node, *zero, x);
  return result;
}

/// For an attribute in which 0 means "not given".
DType dtype_or(Call& node, Text attribute, DType fallback) {
  return node.integer(attribute, 0) == 0 ? fallback : node.dtype(attribute);
}

Term quantise_linear(Call& node) {
  const Term x = node.input();
  const std::optional<Term> zero = node.optional_input(2);
  const DType to = dtype_or(node, "output_dtype", zero ? zero->dtype() : U8);
  if (zero && zero->dtype() != to) fail("output_dtype is not the type of the zero point");
  const DType precision =
      dtype_or(node, "precision", x.dtype() == node.input(1).dtype() ? x.dtype() : F32);
  const Term codes = read_quantisation(node, precision)
                         .quantise(convert(x, precision), to, node.flag("saturate", true));
  return reshape(codes, x.shape());
}

Term dequantise_linear(Call& node) {
  const Term x = node.input();
  const DType to = dtype_or(node, "output_dtype", node.input(1).dtype());
  return reshape(cast(read_quantisation(node, F32).dequantise(kept_packed(x)), to), x.shape());
}

/// Shapes one number, or one for each entry of axis 0, to broadcast over a tensor of `rank`.
Term per_leading(const Term& values, int64_t rank) {
  if (values.type().count() == 1) return reshape(values, {});
  return values.rank() == 1 ? along(values, 0, rank) : values;
}

/// The codes less their zero point, in i32.
Term centred(const Term& codes, const std::optional<Term>& zero) {
  return Quantisation{codes.term(codes.builder().scalar(I32, 1)), zero}.dequantise(codes);
}

/// A zero point for all of a tensor of `rank`, or one for each entry of its first axis.
std::optional<Term> zero_per_leading(const std::optional<Term>& zero, int64_t rank) {
  const std::optional<Term> given = unless_zero(zero);
  return given ? std::optional(per_leading(*given, rank)) : std::nullopt;
}

/// The input is centred first, since its padding stands for the zero point.
Term integer_conv(Call& node, const Term& x, const std::optional<Term>& x_zero, const Term& weights,
                  const std::optional<Term>& weight_zero) {
  if (x.rank() < 3 || weights.rank() < 3) fail("{} has no spatial axis", x.type().str());
  return convolve(node, centred(x, zero_per_leading(x_zero, x.rank())),
                  centred(weights, zero_per_leading(weight_zero, weights.rank())));
}

/// Quantises `sums * factor` as inputs 6 and 7 say, with one rounding.
Term requantised(Call& node, const Term& sums, const Term& factor) {
  const Quantisation result = per_tensor(node, 6);
  const Term steps = Quantisation{factor / result.scale}.dequantise(sums);
  return Quantisation{steps.scalar(1), result.zero}.quantise(steps, node.input(7).dtype());
}

Term quantised_matmul(Call& node) {
  const Term sums = integer_product(node.input(0), node.input(2), node.input(3), node.input(5));
  const Term b_scale =
      node.input(4).type().count() == 1 ? reshape(node.input(4), {}) : node.input(4);
  // The product of two scales is often too small for f16.
  return requantised(node, sums, widened(per_leading(node.input(1), 2)) * widened(b_scale));
}

}  // namespace

Quantisation per_tensor(Call& node, std::size_t first) {
  Quantisation result{convert(reshape(node.input(first), {}), F32)};
  if (const auto zero = unless_zero(node.optional_input(first + 1)))
    result.zero = reshape(*zero, {});
  return result;
}

Term gather_codes(const Term& x, const Term& indices, int64_t axis) {
  if (!is_worth_packing(x)) return gather(x, indices, axis);
  const int bits = bits_of(x.dtype());
  const Term bytes = pack_planes(x, axis);
  const Term plane_size = indices.scalar(bytes.size(axis));
  const Term position = call("Mod", {indices, indices.scalar(x.size(axis))});
  const Term rows = cast(gather(bytes, call("Mod", {position, plane_size}), axis), I32);
  const Term shifts = reshape(cast(position / plane_size, I32) * bits,
                              concatenated(indices.shape(), Shape(x.rank() - axis - 1, 1)));
  return from_fields(bit_and(shift_right(rows, shifts), (1 << bits) - 1), x.dtype());
}

Term per_block(const Term& values, int64_t axis, const Size& block, const Size& size) {
  values.builder().require(
      {equals(values.size(axis), ceil_div(size, block)),
       Message("{} does not cover {} elements in blocks of {}", values.type(), size, block)});
  return slice(repeat_each(values, axis, block), axis, 0, size);
}

Term integer_product(const Term& a, const std::optional<Term>& a_zero, const Term& b,
                     const std::optional<Term>& b_zero) {
  const Term left = reshape(centred(a, zero_per_leading(a_zero, 2)), a.shape());
  return numpy_matmul(left, reshape(centred(b, unless_zero(b_zero)), b.shape()));
}

Term quantised_conv(Call& node, const Term& x) {
  Term sums = integer_conv(node, x, node.input(2), node.input(3), node.input(5));
  if (const auto bias = node.optional_input(8)) sums = sums + per_leading(*bias, x.rank() - 1);
  return requantised(node, sums,
                     reshape(node.input(1), {}) * per_leading(node.input(4), x.rank() - 1));
}

void add_quantised_lifters(Lifters& lifters) {
  for (const std::string domain : {"", "com.microsoft."}) {
    lifters.add(domain + "QuantizeLinear", quantise_linear);
    lifters.add(domain + "DequantizeLinear", dequantise_linear);
  }
  lifters.add("DynamicQuantizeLinear",
              [](Call& node) { return quantise_dynamically(node.input()); });
  lifters.add("MatMulInteger", [](Call& node) {
    return integer_product(node.input(0), node.optional_input(2), node.input(1),
                           node.optional_input(3));
  });
  lifters.add("ConvInteger", [](Call& node) {
    return integer_conv(node, node.input(0), node.optional_input(2), node.input(1),
                        node.optional_input(3));
  });
  lifters.add("QLinearMatMul", quantised_matmul);
  lifters.add("QLinearConv", [](Call& node) { return quantised_conv(node, node.input()); });
}

}  // namespace tenon::onnx
