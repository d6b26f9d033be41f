// The bytes are transposed before they are unpacked. That folds, so a run reads them in order.
#include "frontends/onnx/lift/block_products.h"

#include <numeric>

#include "frontends/onnx/lift/casts.h"
#include "frontends/onnx/lift/microsoft.h"
#include "ops/quantisation.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

using enum DType;

Term by_column(const Term& x) { return move_axis(x, 0, 1); }

Term times(const Term& a, const Term& weights) {
  return cast(numpy_matmul(widened(a), weights), a.dtype());
}

Term matmul_n_bits(Call& node) {
  if (node.flag("weight_prepacked")) fail("weights that are packed for a GPU are not supported");
  const int64_t bits = code_bits(node, "bits", 4);
  const int64_t block = positive(node, "block_size");
  const Size depth = node.integer("K");
  const Size columns = node.integer("N");
  if (block % 8 != 0) fail("block_size must be a multiple of 8, not {}", block);
  const Size blocks = ceil_div(depth, block);
  const Term a = node.input(0);
  // Empty weights stand for a projection that is left out.
  if (node.input(1).type().count() == 0) {
    for (const std::size_t unused : {2, 3, 4}) node.optional_input(unused);
    node.ignore({"accuracy_level"});
    return plus_input(node, expand(a.scalar(0), concatenated(part(a.shape(), 0, -1), {columns})),
                      5);
  }
  const auto rows_of = [&](std::size_t i, const Size& width) {
    return reshape(node.input(i), {columns, width});
  };
  BlockMatrix weights{
      rows_of(1, blocks * (block / 8) * bits), rows_of(2, blocks), {}, bits, block, depth};
  if (const std::optional<Term> zeros = node.optional_input(3))
    weights.zeros = rows_of(3, zeros->dtype() == U8 ? ceil_div(blocks * bits, 8) : blocks);
  if (const std::optional<Term> groups = node.optional_input(4))
    weights.groups = slice(flat(*groups), 0, 0, depth);
  weights.allows_bytes = allows_bytes(node);
  return plus_input(node, times(a, weights.dequantised(arithmetic_type(a.dtype()))), 5);
}

/// `levels[code]`, as a choice on each bit in turn. Unlike a lookup that is elementwise, so a
/// product's kernel does it in registers.
Term level_of(const Term& code, std::span<const double> levels) {
  if (levels.size() == 1) return code.term(code.builder().scalar(F32, levels[0]));
  const std::size_t half = levels.size() / 2;
  return where(is_zero(bit_and(code, static_cast<int>(half))), level_of(code, levels.first(half)),
               level_of(code, levels.last(half)));
}

/// The numbers from -1 to 1 that bitsandbytes' codes stand for.
Term bnb_levels(Call& node, const Term& codes) {
  static constexpr std::array<double, 8> fp4{0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25};
  static constexpr std::array<double, 16> nf4{-1,
                                              -0.6961928010,
                                              -0.5250730515,
                                              -0.3949174881,
                                              -0.2844413817,
                                              -0.1847734302,
                                              -0.0910500363,
                                              0,
                                              0.0795802996,
                                              0.1609302014,
                                              0.2461123019,
                                              0.3379152417,
                                              0.4407098293,
                                              0.5626170039,
                                              0.7229568362,
                                              1};
  const int64_t type = node.integer("quant_type");
  if (type != 0 && type != 1) fail("quant_type must be 0 for FP4 or 1 for NF4, not {}", type);
  if (type == 1) return level_of(codes, nf4);
  const Term size = level_of(codes, fp4);
  return where(is_zero(bit_and(codes, 8)), size, -size);
}

/// The weights are one stream, with the high half of a byte first. Blocks run on from row to row.
Term matmul_bnb4(Call& node) {
  node.ignore({"training_mode"});
  const int64_t depth = positive(node, "K");
  const int64_t block = positive(node, "block_size");
  const Size columns = positive(node, "N");
  const Size count = columns * depth;
  const Term given = with_shape(node, "B", flat(node.input(1)), {ceil_div(count, 2)});
  if (given.dtype() != U8) fail("{} should hold bytes", given.type().str());
  const Term bytes = given * 16 + given / 16;
  const Term codes =
      depth % 2 == 0
          ? unpack_fields(by_column(reshape(bytes, {columns, depth / 2})), 0, 4)
          : by_column(reshape(slice(unpack_fields(bytes, 0, 4), 0, 0, count), {columns, depth}));

  const int64_t run = std::gcd(depth, block);
  const Size runs = depth / run;
  const Term largest = with_shape(node, "absmax", flat(node.input(2)), {ceil_div(count, block)});
  const Term scales = slice(repeat_each(largest, 0, block / run), 0, 0, columns * runs);
  const Term weights = bnb_levels(node, reshape(codes, {runs, run, columns})) *
                       unsqueeze(cast(by_column(reshape(scales, {columns, runs})), F32), {1});
  const Term matrix = reshape(weights, {depth, columns});
  return times(node.input(0), node.flag("transB", true) ? matrix : by_column(matrix));
}

}  // namespace

Term BlockMatrix::dequantised(DType dtype) const {
  if (bytes.dtype() != U8) fail("{} should hold bytes", bytes.type().str());
  const Size& columns = scales.size(0);
  const Size& blocks = scales.size(1);
  const auto spread = [&](const Term& x) {
    return groups ? gather(cast(x, dtype), *groups) : unsqueeze(cast(x, dtype), {1});
  };
  Term zero = bytes.term(bytes.builder().scalar(dtype, 1 << (bits - 1)));
  if (zeros) {
    const Term points = by_column(*zeros);
    zero =
        spread(slice(points.dtype() == U8 ? unpack_fields(points, 0, bits) : points, 0, 0, blocks));
  }
  const Quantisation by{spread(by_column(scales)), zero};
  const Term codes = unpack_fields(by_column(bytes), 0, bits);
  if (groups) return by.dequantise(slice(codes, 0, 0, depth));
  const Term weights = by.dequantise(reshape(codes, {blocks, block, columns}), allows_bytes);
  return slice(reshape(weights, {blocks * block, columns}), 0, 0, depth);
}

bool allows_bytes(Call& node) {
  constexpr int64_t level_for_bytes = 4;
  return node.integer("accuracy_level", 0) == level_for_bytes;
}

int64_t code_bits(Call& node, Text name, int64_t fallback) {
  const int64_t bits = node.integer(name, fallback);
  if (bits != 2 && bits != 4 && bits != 8) fail("{} must be 2, 4 or 8, not {}", name, bits);
  return bits;
}

void add_block_product_lifters(Lifters& lifters) {
  lifters.add("com.microsoft.MatMulNBits", matmul_n_bits);
  lifters.add("com.microsoft.MatMulBnb4", matmul_bnb4);
}

}  // namespace tenon::onnx
