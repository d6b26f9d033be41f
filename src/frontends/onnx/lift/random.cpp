// Random numbers. As in ONNX's reference, a node with a seed gives the same numbers in every run.
// Within a run, it gives new ones each time that a loop or a function call reaches it.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/scope.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon::onnx {
namespace {

constexpr double seed_count = 0x1p32;

/// In f64: uniform on [0, 1), or standard normal.
Term draw(Call& node, const Shape& shape, std::optional<double> seed, bool normal = false) {
  if (normal && !seed) {  // by Box and Muller's method, which vector code does well
    const Term radius = call("Sqrt", call("Log", 1 - draw(node, shape, seed)) * -2);
    return radius * call("Cos", draw(node, shape, seed) * (2 * std::numbers::pi));
  }
  Attributes attributes{{"shape", shape}, {"normal", Size(normal ? 1 : 0)}};
  if (seed && std::isfinite(*seed)) {
    const auto whole = static_cast<int64_t>(std::fmod(*seed, seed_count));
    attributes.set("seed", Size(static_cast<std::uint32_t>(whole)));
    attributes.set("stream", node.scope().occurrence());
  }
  return {node.builder(), node.builder().add("Random", {}, attributes)};
}

std::optional<double> seed_of(Call& node) {
  return node.has("seed") ? std::optional(node.number("seed")) : std::nullopt;
}

/// The first number of the float type `dtype` that is met on the way from `start` to `end`, which
/// may be `start` itself.
double first_number(DType dtype, double start, double end) {
  if (dtype == DType::F64) return start;
  const Tensor cell(dtype, {});
  set_number(cell, 0, start);
  const double nearest = number_at(cell, 0);
  if (nearest == start || (nearest < start) == (end < start)) return nearest;
  // Read as an integer, a float's bits count its steps away from zero.
  std::uint32_t bits = 0;
  std::memcpy(&bits, cell.data(), cell.bytes());
  bits += std::abs(nearest) < std::abs(start) ? 1 : -1;
  std::memcpy(cell.data(), &bits, cell.bytes());
  return number_at(cell, 0);
}

/// Rounding would take some draws to `high`, or past `low`, so all are first held between the
/// outermost numbers of the type that the interval has.
Term uniform(Call& node, const Type& type) {
  const DType dtype = node.dtype("dtype", type.dtype);
  const double low = node.number("low", 0);
  const double high = node.number("high", 1);
  const Term values = draw(node, type.shape, seed_of(node)) * (high - low) + low;
  if (!is_float(dtype)) return cast(values, dtype);
  const double first = first_number(dtype, low, high);
  const double last = first_number(dtype, std::nextafter(high, low), low);
  const bool has_numbers = low < high ? first <= last : last <= first;
  if (!has_numbers) return cast(values, dtype);
  return cast(
      clamp(values, values.scalar(std::min(first, last)), values.scalar(std::max(first, last))),
      dtype);
}

Term normal(Call& node, const Type& type) {
  const Term values = draw(node, type.shape, seed_of(node), true);
  return cast(values * node.number("scale", 1) + node.number("mean", 0),
              node.dtype("dtype", type.dtype));
}

Type declared_type(Call& node) { return {DType::F32, shape_of(node.integers("shape"))}; }

Term bernoulli(Call& node) {
  const Term p = node.input();
  return cast(less(draw(node, p.shape(), seed_of(node)), cast(p, DType::F64)),
              node.dtype("dtype", p.dtype()));
}

/// A sample's class is the number of classes whose running total of probability is at most a draw.
Term multinomial(Call& node) {
  const Term logits = cast(input_of_rank(node, 0, 2), DType::F64);
  node.require(at_most(1, logits.size(1)), "{} has no classes", logits.type());
  const Term totals = cumulate(unsqueeze(reduce("Softmax", logits, {1}), {2}), "sum");
  const Size last = logits.size(1) - 1;
  const Term draws =
      draw(node, {logits.size(0), 1, positive(node, "sample_size", 1)}, seed_of(node)) *
      slice(totals, 1, last, 1);
  const Term passed = cast(less_equal(slice(totals, 1, 0, last), draws), DType::I64);
  return cast(squeeze(total(passed, {1}), {1}), node.dtype("dtype", DType::I32));
}

Terms dropout(Call& node) {
  node.ignore({"ratio", "seed"});
  const Term x = node.input();
  const std::optional<Term> given = node.optional_input(1);
  const std::optional<Term> training = node.optional_input(2);
  if (!training || scalar_in(*training) == 0) {
    return {x, expand(node.scalar(node.opset() < 10 ? x.dtype() : DType::Bool, 1), x.shape())};
  }
  const Term asked = given ? cast(reshape(*given, {}), DType::F64) : node.scalar(DType::F64, 0.5);
  const Term ratio = masked(reshape(*training, {}), asked);
  std::optional<double> seed;
  if (node.has("seed")) seed = std::fmod(node.integer("seed"), seed_count);
  const Term is_kept = less_equal(ratio, draw(node, x.shape(), seed));
  const Term wide = widened(x);
  return {cast(wide * cast(masked(is_kept, 1 / (1 - ratio)), wide.dtype()), x.dtype()), is_kept};
}

}  // namespace

void add_random_lifters(Lifters& lifters) {
  lifters.add("RandomUniform", [](Call& node) { return uniform(node, declared_type(node)); });
  lifters.add("RandomNormal", [](Call& node) { return normal(node, declared_type(node)); });
  lifters.add("RandomUniformLike", [](Call& node) { return uniform(node, node.input().type()); });
  lifters.add("RandomNormalLike", [](Call& node) { return normal(node, node.input().type()); });
  lifters.add("Bernoulli", bernoulli);
  lifters.add("Multinomial", multinomial);
  lifters.add("Dropout", dropout);
}

}  // namespace tenon::onnx
