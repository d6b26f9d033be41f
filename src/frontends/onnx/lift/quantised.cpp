#include "frontends/onnx/lift/quantised.h"

#include <algorithm>

#include "frontends/onnx/lift/casts.h"
#include "frontends/onnx/lift/delegate.h"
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

bool is_signed(DType narrow) { return narrow == I4 || narrow == I2; }

/// A zero point that is left out is zero.
bool is_known_zero(const std::optional<Term>& zero) {
  if (!zero) return true;
  const Tensor* tensor = constant_in(*zero);
  return tensor != nullptr &&
         std::ranges::all_of(bytes_in(*tensor), [](std::byte b) { return b == std::byte{0}; });
}

bool is_worth_packing(const Term& x) {
  return bits_of(x.dtype()) <= 4 && is_constant_expression(x) &&
         known_at_most(min_packed_elements, x.type().count());
}

Term pack_planes(const Term& x, int64_t axis) {
  return call("PackPlanes", {x}, {{"axis", Size(axis)}});
}

/// The f32 values of i32 `codes` of a narrow type.
Term values_of(const Term& codes, DType narrow) {
  return convert(reinterpret(cast(codes, U8), narrow), F32);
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

Quantisation read_quantisation(Call& node) {
  const Term x = node.input();
  Quantisation result{spread(node, node.input(1), x)};
  const std::optional<Term> zero = node.optional_input(2);
  if (!is_known_zero(zero)) result.zero = spread(node, *zero, x);
  return result;
}

/// For an attribute in which 0 means "not given".
DType dtype_or(Call& node, Text attribute, DType fallback) {
  return node.integer(attribute, 0) == 0 ? fallback : node.dtype(attribute);
}

/// Rounds, shifts by the zero point and saturates.
Term to_grid(const Term& steps, const std::optional<Term>& zero, DType to, bool saturate = true) {
  Term y = cast(steps, F32);
  if (!narrow_floats.contains(to)) y = call("Round", y);
  if (!is_known_zero(zero)) y = y + convert(*zero, F32);
  if (narrow_integers.contains(to)) {
    const int count = 1 << bits_of(to);
    const int lowest = is_signed(to) ? -count / 2 : 0;
    y = clamp(y, y.scalar(lowest), y.scalar(lowest + count - 1));
  }
  return convert(y, to, saturate);
}

Term quantise_linear(Call& node) {
  const Term x = node.input();
  const Quantisation by = read_quantisation(node);
  const std::optional<Term> zero = node.optional_input(2);
  const DType to = dtype_or(node, "output_dtype", zero ? zero->dtype() : U8);
  if (zero && zero->dtype() != to) fail("output_dtype is not the type of the zero point");
  const DType precision =
      dtype_or(node, "precision", x.dtype() == by.scale.dtype() ? x.dtype() : F32);
  const Term steps = convert(x, precision) / convert(by.scale, precision);
  return reshape(to_grid(steps, by.zero, to, node.flag("saturate", true)), x.shape());
}

Term dequantise_linear(Call& node) {
  const Term x = node.input();
  const Quantisation by = read_quantisation(node);
  const DType to = dtype_or(node, "output_dtype", by.scale.dtype());
  return reshape(cast(by.dequantise(x), to), x.shape());
}

/// Shapes one number, or one for each entry of axis 0, to broadcast over a tensor of `rank`.
Term per_leading(const Term& values, int64_t rank) {
  if (values.type().count() == 1) return reshape(values, {});
  return values.rank() == 1 ? along(values, 0, rank) : values;
}

/// The input is centred first, since its padding stands for the zero point.
Term integer_conv(Call& node, const Term& x, const std::optional<Term>& x_zero, const Term& weights,
                  const std::optional<Term>& weight_zero) {
  if (x.rank() < 3 || weights.rank() < 3) fail("{} has no spatial axis", x.type().str());
  const auto centred = [](const Term& values, const std::optional<Term>& zero) {
    const Term wide = cast(values, I32);
    return is_known_zero(zero) ? wide : wide - cast(per_leading(*zero, values.rank()), I32);
  };
  return delegate(node, "Conv", {centred(x, x_zero), centred(weights, weight_zero)},
                  {"channels_last"});
}

Term quantised_matmul(Call& node) {
  const Term sums =
      integer_product(node, node.input(0), node.input(2), node.input(3), node.input(5));
  const Quantisation result = Quantisation::per_tensor(node, 6);
  const Term b_scale =
      node.input(4).type().count() == 1 ? reshape(node.input(4), {}) : node.input(4);
  // The product of two scales is often too small for f16.
  const Term factor =
      widened(per_leading(node.input(1), 2)) * widened(b_scale) / widened(result.scale);
  return to_grid(cast(sums, F32) * factor, result.zero, node.input(7).dtype());
}

}  // namespace

Quantisation Quantisation::per_tensor(Call& node, std::size_t first) {
  Quantisation result{reshape(node.input(first), {})};
  if (const auto zero = node.optional_input(first + 1)) result.zero = reshape(*zero, {});
  return result;
}

Term Quantisation::dequantise(const Term& x) const {
  const Term values = quantised_values(x);
  return (is_known_zero(zero) ? values : values - convert(*zero, F32)) * convert(scale, F32);
}

Term Quantisation::quantise(const Term& x, DType to) const { return to_grid(x / scale, zero, to); }

Term quantised_values(const Term& x) {
  if (!is_worth_packing(x)) return convert(x, F32);
  const Term planes = unpack_fields(unsqueeze(pack_planes(x, 0), {0}), 0, bits_of(x.dtype()));
  const Term rows =
      reshape(planes, concatenated({planes.size(0) * planes.size(1)}, part(x.shape(), 1)));
  return values_of(slice(rows, 0, 0, x.size(0)), x.dtype());
}

Term gathered_values(const Term& x, const Term& indices, int64_t axis) {
  if (!is_worth_packing(x)) return convert(gather(x, indices, axis), F32);
  const int bits = bits_of(x.dtype());
  const Term bytes = pack_planes(x, axis);
  const Term plane_size = indices.scalar(bytes.size(axis));
  const Term position = call("Mod", {indices, indices.scalar(x.size(axis))});
  const Term rows = cast(gather(bytes, call("Mod", {position, plane_size}), axis), I32);
  const Term shifts = reshape(cast(position / plane_size, I32) * bits,
                              concatenated(indices.shape(), Shape(x.rank() - axis - 1, 1)));
  return values_of(bit_and(shift_right(rows, shifts), (1 << bits) - 1), x.dtype());
}

Term unpack_fields(const Term& bytes, int64_t axis, int64_t bits) {
  if (bits == 8) return cast(bytes, I32);
  if (bits != 1 && bits != 2 && bits != 4) fail("fields of {} bits are not supported", bits);
  axis = normal_axis(axis, bytes.rank());
  const Term shifts = cast(iota(bytes.builder(), 8 / bits), I32) * static_cast<double>(bits);
  const Term fields = shift_right(cast(unsqueeze(bytes, {axis + 1}), I32),
                                  per_leading(shifts, bytes.rank() - axis));
  Shape shape = bytes.shape();
  shape[axis] *= 8 / bits;
  return reshape(bit_and(fields, (1 << bits) - 1), shape);
}

Term per_block(const Term& values, int64_t axis, const Size& block, const Size& size) {
  values.builder().require(
      {equals(values.size(axis), ceil_div(size, block)),
       Message("{} does not cover {} elements in blocks of {}", values.type(), size, block)});
  return slice(repeat_each(values, axis, block), axis, 0, size);
}

// The raw bytes are multiplied, which is what dot-product instructions take, and the zero points
// are taken off afterwards, through the sums of the rows and columns.
Term integer_product(Call& node, const Term& a, const std::optional<Term>& a_zero, const Term& b,
                     const std::optional<Term>& b_zero) {
  if (a.rank() == 1) {
    return squeeze(integer_product(node, unsqueeze(a, {0}), a_zero, b, b_zero),
                   {b.rank() == 1 ? -1 : -2});
  }
  if (b.rank() == 1)
    return squeeze(integer_product(node, a, a_zero, unsqueeze(b, {1}), b_zero), {-1});
  const Term raw = matmul(cast(a, I32), cast(b, I32));
  Term result = raw;
  Term row_sums = reduce("ReduceSum", cast(a, I32), {-1});
  if (!is_known_zero(a_zero)) {
    const Term zero = cast(per_leading(*a_zero, 2), I32);
    Term column_sums = reduce("ReduceSum", cast(b, I32), {-2});
    if (const auto known = node.known(column_sums)) column_sums = node.constant(*known);
    result = result - zero * column_sums;
    row_sums = row_sums - zero * zero.scalar(a.size(-1));
  }
  if (!is_known_zero(b_zero)) result = result - cast(*b_zero, I32) * row_sums;
  return reshape(result, raw.shape());
}

Terms quantise_dynamically(const Term& x) {
  const auto extreme = [&](std::string_view op) { return reshape(reduce(op, flat(x), {0}), {}); };
  const Term low = min(extreme("ReduceMin"), x.scalar(0));
  const Term high = max(extreme("ReduceMax"), x.scalar(0));
  const Term scale = where(equal(low, high), x.scalar(1), (high - low) / 255);
  const Term zero = to_grid(-low / scale, {}, U8);
  return {to_grid(x / scale, zero, U8), scale, zero};
}

Term quantised_conv(Call& node, const Term& x) {
  Term sums = integer_conv(node, x, node.input(2), node.input(3), node.input(5));
  if (const auto bias = node.optional_input(8)) sums = sums + per_leading(*bias, x.rank() - 1);
  const Quantisation result = Quantisation::per_tensor(node, 6);
  const Term factor =
      reshape(node.input(1), {}) * per_leading(node.input(4), x.rank() - 1) / result.scale;
  return to_grid(cast(sums, F32) * factor, result.zero, node.input(7).dtype());
}

void add_quantised_lifters(Lifters& lifters) {
  for (const std::string domain : {"", "com.microsoft."}) {
    lifters.add(domain + "QuantizeLinear", quantise_linear);
    lifters.add(domain + "DequantizeLinear", dequantise_linear);
  }
  lifters.add("DynamicQuantizeLinear",
              [](Call& node) { return quantise_dynamically(node.input()); });
  lifters.add("MatMulInteger", [](Call& node) {
    return integer_product(node, node.input(0), node.optional_input(2), node.input(1),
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
