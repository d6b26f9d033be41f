// Fourier transforms, windows and mel filters.
#include <numbers>

#include "frontends/onnx/axes.h"
#include "frontends/onnx/lift/fourier.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

constexpr double tau = 2 * std::numbers::pi;
constexpr Range lengths{1, max_dimension};

Size half_spectrum(const Size& length) { return floor_div(length, 2) + 1; }

Term dft(Call& node) {
  const Term x = widened(node.input());
  const bool inverse = node.flag("inverse");
  const bool onesided = node.flag("onesided");
  const std::optional<Term> axis_input = node.optional_input(2);
  const Axes axis(node,
                  {axis_input ? node.size(*axis_input, plausible_axes)
                              : node.integer("axis", node.opset() < 20 ? 1 : -2)},
                  x.rank());
  node.require(equals(axis.if_listed(x.rank() - 1, 1, 0), 0),
               "the last axis cannot be transformed");
  const Shape outer = part(x.shape(), 0, -1);
  const Shape split = axis.around(outer);
  Term rows = transpose(reshape(x, concatenated(split, {x.size(-1)})), {0, 2, 1, 3});

  const bool to_real = inverse && onesided;
  const std::optional<Term> given = node.optional_input(1);
  const Size length = given ? node.size(*given, lengths) : to_real ? 2 * split[1] - 2 : split[1];
  node.require(at_most(1, length), "the length {} is not positive", length);
  const Size samples = to_real ? half_spectrum(length) : length;
  rows = pad_axis(rows, 2, 0, samples - split[1]);
  if (to_real) {
    // Each bin counts for its mirror image too, unless it is its own.
    const Term twice = positions(node, samples, 0, 2) * 2;
    rows = rows * (cast(less(twice, twice.scalar(length)) & !is_zero(twice), x.dtype()) + 1);
  }
  const Size bins = onesided && !inverse ? half_spectrum(length) : length;
  Term y = fourier(node, rows, {length, bins, to_real ? 1 : 2, inverse});
  if (inverse) y = y / y.scalar(length);

  Shape shape = concatenated(outer, {y.size(3)});
  for (int64_t i = 0; i < std::ssize(outer); ++i) shape[i] = axis.if_listed(i, bins, outer[i]);
  return cast(reshape(transpose(y, {0, 2, 1, 3}), shape), node.input().dtype());
}

Term stft(Call& node) {
  // Exporters leave out the last axis of a real signal.
  const Term input = node.input();
  const Term x = widened(input.rank() == 2 ? unsqueeze(input, {2}) : input_of_rank(node, 0, 3));
  const Size step = node.size(node.input(1), lengths);
  const std::optional<Term> window = node.optional_input(2);
  const std::optional<Term> given = node.optional_input(3);
  const Size length = given ? node.size(*given, lengths) : window ? window->size(0) : x.size(1);
  node.require(at_most(1, length), "the length {} is not positive", length);
  node.require(at_most(length, x.size(1)), "{} is shorter than a frame of {}", input.type(),
               length);

  const Term starts = positions(node, max(floor_div(x.size(1) - length, step) + 1, 0), 0, 2);
  Term frames = gather(x, starts * starts.scalar(step) + positions(node, length), 1);
  if (window) frames = frames * along(widened(with_shape(node, "window", *window, {length})), 0, 2);
  const Size bins = node.flag("onesided", true) ? half_spectrum(length) : length;
  return cast(fourier(node, frames, {length, bins}), input.dtype());
}

/// The sum of `coefficients[k] * cos(k * angle)`, as the angle makes one turn.
Term cosine_window(Call& node, const std::vector<double>& coefficients) {
  const Size size = node.size(node.input(), counts);
  const Term at = cast(positions(node, size), DType::F64);
  const Term angle = at * tau / at.scalar(node.flag("periodic", true) ? size : size - 1);
  Term sum = at.scalar(coefficients[0]);
  for (std::size_t k = 1; k < coefficients.size(); ++k) {
    sum = sum + call("Cos", angle * static_cast<double>(k)) * coefficients[k];
  }
  return cast(sum, node.dtype("output_datatype", DType::F32));
}

Term hamming_window(Call& node) {
  if (node.opset() < 29) return cosine_window(node, {25.0 / 46, -21.0 / 46});
  return cosine_window(node, {node.number("alpha", 0.54F), -node.number("beta", 0.46F)});
}

/// Triangles whose corners are whole bins, evenly spaced on the mel scale.
Term mel_weight_matrix(Call& node) {
  constexpr double corner_hertz = 700;
  const Size filters = node.size(node.input(0), {0, max_dimension});
  const Size length = node.size(node.input(1), lengths);
  const auto number = [&](std::size_t i) { return cast(reshape(node.input(i), {}), DType::F64); };
  const Term low = call("Log1p", number(3) / corner_hertz);
  const Term step = (call("Log1p", number(4) / corner_hertz) - low) / low.scalar(filters + 2);
  const Term mels = cast(positions(node, filters + 2), DType::F64) * step + low;
  const Term corners =
      call("Floor", call("Expm1", mels) * corner_hertz * low.scalar(length + 1) / number(2));

  const Term left = slice(corners, 0, 0, filters);
  const Term peak = slice(corners, 0, 1, filters);
  const Term right = slice(corners, 0, 2, filters);
  const Term bin = cast(positions(node, half_spectrum(length), 0, 2), DType::F64);
  const Term rises = less(bin, peak);
  const Term slope =
      where(rises, bin - left, right - bin) / where(rises, peak - left, right - peak);
  return cast(where(equal(bin, peak), bin.scalar(1), call("Relu", slope)),
              node.dtype("output_datatype", DType::F32));
}

}  // namespace

void add_signal_lifters(Lifters& lifters) {
  lifters.add("DFT", dft);
  lifters.add("STFT", stft);
  lifters.add("HannWindow", [](Call& node) { return cosine_window(node, {0.5, -0.5}); });
  lifters.add("BlackmanWindow", [](Call& node) { return cosine_window(node, {0.42, -0.5, 0.08}); });
  lifters.add("HammingWindow", hamming_window);
  lifters.add("MelWeightMatrix", mel_weight_matrix);
}

}  // namespace tenon::onnx
