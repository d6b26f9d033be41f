// What ONNX Runtime's quantiser writes.
#include "frontends/onnx/lift/activations.h"
#include "frontends/onnx/lift/casts.h"
#include "frontends/onnx/lift/quantised.h"
#include "frontends/onnx/lift/reductions.h"
#include "frontends/onnx/lift/windows.h"
#include "frontends/onnx/lifters.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

using enum DType;

/// The rows are gathered before anything is widened. An index out of range gives zeros.
Term gather_block_quantised(Call& node) {
  const Term data = node.input(0);
  const int64_t axis = normal_axis(node.integer("gather_axis", 0), data.rank());
  const int64_t blocked = normal_axis(node.integer("quantize_axis", 1), data.rank());
  const int64_t bits = node.integer("bits", 4);
  const bool is_bytes = data.dtype() == U8;
  if (is_bytes && (axis != 0 || blocked != data.rank() - 1 || bits < 2 || bits > 8)) {
    fail("packed bytes need 2, 4 or 8 bits, gathered on the first axis and quantised on the last");
  }
  const Term given = cast(node.input(1), I64);
  const Term count = given.scalar(data.size(axis));
  const Term is_inside = less_equal(-count, given) & less(given, count);
  const Term indices = where(is_inside, given, given.scalar(0));
  const Term codes = is_bytes ? unpack_fields(gather(data, indices, axis), -1, bits)
                              : gather_codes(data, indices, axis);

  const Size length = is_bytes ? codes.size(-1) : data.size(blocked);
  const Size block =
      node.integer("block_size", 128) == 0 ? length : node.integer("block_size", 128);
  const Size blocks = ceil_div(length, block);
  const auto picked = [&](const Term& x) {
    if (axis != blocked) return gather(x, x.size(axis) == 1 ? indices * 0 : indices, axis);
    return gather(x, call("Mod", {indices, count}) / given.scalar(block), axis);
  };
  const auto spread = [&](const Term& x) {
    const int64_t at = blocked < axis ? blocked : blocked + given.rank() - 1;
    return axis == blocked ? x : per_block(x, at, block, length);
  };
  Term zero = node.scalar(F32, is_bytes ? 1 << (bits - 1) : 0);
  if (const std::optional<Term> points = node.optional_input(3)) {
    zero = picked(*points);
    if (is_bytes) zero = slice(unpack_fields(zero, -1, bits), -1, 0, blocks);
    zero = spread(convert(zero, F32));
  }
  const Term values =
      Quantisation{spread(cast(picked(node.input(2)), F32)), zero}.dequantise(codes);
  const Term kept =
      reshape(is_inside, concatenated(given.shape(), Shape(data.rank() - axis - 1, 1)));
  return cast(where(kept, values, values.scalar(0)), node.input(2).dtype());
}

/// Input `i`, dequantised by the two inputs after it.
Term real_input(Call& node, std::size_t i) {
  return per_tensor(node, i + 1).dequantise(node.input(i));
}

/// For operators of one tensor, whose inputs 3 and 4 quantise the result.
template <class Compute>
void add_quantised_unary(Lifters& lifters, const std::string& name, Compute compute) {
  lifters.add("com.microsoft.QLinear" + name, [compute](Call& node) {
    const Term x = real_input(node, 0);
    const bool moves = node.flag("channels_last");
    const Term y = compute(node, moves ? move_axis(x, -1, 1) : x);
    return per_tensor(node, 3).quantise(moves ? move_axis(y, 1, -1) : y, node.input().dtype());
  });
}

Term quantised_gemm(Call& node) {
  const auto operand = [&](std::size_t i, Text transposed) {
    const Term x = input_of_rank(node, i, 2);
    return node.flag(transposed) ? move_axis(x, 0, 1) : x;
  };
  const Term sums = integer_product(operand(0, "transA"), node.optional_input(2),
                                    operand(3, "transB"), node.optional_input(5));
  const Term y = Quantisation{node.input(1) * node.input(4) * node.number("alpha", 1)}.dequantise(
      plus_input(node, sums, 6));
  if (!node.optional_input(7)) return y;
  return per_tensor(node, 7).quantise(y, node.input(8).dtype());
}

Term quantised_concat(Call& node) {
  Terms parts;
  const Quantisation result = per_tensor(node, 0);
  for (std::size_t i = 2; i < node.input_count(); i += 3) {
    parts.push_back(result.quantise(real_input(node, i), node.input(i).dtype()));
  }
  if (parts.empty()) fail("input 2 is missing");
  return concat(parts, node.integer("axis"));
}

void add_quantised_layers(Lifters& lifters) {
  using X = const Term&;
  for (const std::string op : {"Add", "Mul"}) {
    lifters.add("com.microsoft.QLinear" + op, [op](Call& node) {
      const Term y = call(op, {real_input(node, 0), real_input(node, 3)});
      return per_tensor(node, 6).quantise(y, node.input().dtype());
    });
  }
  add_quantised_unary(lifters, "Sigmoid", [](Call&, X x) { return call("Sigmoid", x); });
  add_quantised_unary(lifters, "LeakyRelu",
                      [](Call& node, X x) { return activate(node, "LeakyRelu", x); });
  add_quantised_unary(lifters, "AveragePool", average_pool);
  add_quantised_unary(lifters, "GlobalAveragePool",
                      [](Call&, X x) { return global_average_pool(x); });
  add_quantised_unary(lifters, "ReduceMean", reduce_mean);
  add_quantised_unary(lifters, "Softmax", [](Call& node, X x) {
    const int64_t axis = normal_axis(node.integer("axis", -1), x.rank());
    return reduce("Softmax", x, iota(axis, node.integer("opset") < 13 ? x.rank() : axis + 1));
  });
  lifters.add("com.microsoft.QLinearWhere", [](Call& node) {
    const Term y = where(node.input(0), real_input(node, 1), real_input(node, 4));
    return per_tensor(node, 7).quantise(y, node.input(1).dtype());
  });
  lifters.add("com.microsoft.QLinearConcat", quantised_concat);
  lifters.add("com.microsoft.QLinearConv", [](Call& node) {
    if (!node.flag("channels_last")) return quantised_conv(node, node.input());
    return move_axis(quantised_conv(node, move_axis(node.input(), -1, 1)), 1, -1);
  });
}

void add_products(Lifters& lifters) {
  lifters.add("com.microsoft.MatMulInteger16", [](Call& node) {
    return numpy_matmul(cast(node.input(0), I32), cast(node.input(1), I32));
  });
  lifters.add("com.microsoft.QGemm", quantised_gemm);
  lifters.add("com.microsoft.MatMulIntegerToFloat", [](Call& node) {
    const Term sums = integer_product(node.input(0), node.optional_input(4), node.input(1),
                                      node.optional_input(5));
    const Term scale = cast(node.input(2), F32) * cast(node.input(3), F32);
    return plus_input(node, cast(Quantisation{scale}.dequantise(sums), node.input(2).dtype()), 6);
  });
  lifters.add("com.microsoft.DynamicQuantizeMatMul", [](Call& node) {
    const Terms a = quantise_dynamically(node.input(0));
    const Term sums = integer_product(a[0], a[2], node.input(1), node.optional_input(3));
    return plus_input(node, Quantisation{a[1] * node.input(2)}.dequantise(sums), 4);
  });
}

}  // namespace

void add_microsoft_quantised_lifters(Lifters& lifters) {
  lifters.add("com.microsoft.GatherBlockQuantized", gather_block_quantised);
  add_products(lifters);
  add_quantised_layers(lifters);
}

}  // namespace tenon::onnx
