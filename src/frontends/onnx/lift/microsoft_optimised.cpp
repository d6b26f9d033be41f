// What ONNX Runtime's optimiser writes: products with an activation, and images in other layouts.
#include <algorithm>

#include "frontends/onnx/lift/microsoft.h"
#include "frontends/onnx/lift/reductions.h"
#include "frontends/onnx/lift/windows.h"
#include "frontends/onnx/terms.h"
#include "ops/activations.h"
#include "support/error.h"
#include "support/host.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

using Parameters = std::array<std::optional<double>, 2>;

Term apply_activation(Call& node, const Term& x, const Parameters& given) {
  const Text name = node.text("activation", "");
  if (name.empty()) return x;
  if (name == "Clip") {
    if (!given[0] || !given[1]) fail("the activation Clip needs two parameters");
    return clamp(x, x.scalar(*given[0]), x.scalar(*given[1]));
  }
  const auto found = activations().find(name);
  if (found == activations().end()) fail("the activation {} is not supported", quote(name));
  const auto& [formula, alpha, beta] = found->second;
  return cast(formula(widened(x), given[0].value_or(alpha.value_or(0)),
                      given[1].value_or(beta.value_or(0))),
              x.dtype());
}

/// Adds `residual` before the activation.
Term finish_conv(Call& node, const Term& y, const std::optional<Term>& residual) {
  const std::vector<double> numbers = node.numbers("activation_params", std::vector<double>());
  Parameters given;
  if (numbers.size() > given.size()) fail("activation_params has too many values");
  std::ranges::copy(numbers, given.begin());
  return apply_activation(node, residual ? y + with_shape(node, "Z", *residual, y.shape()) : y,
                          given);
}

Term fused_conv(Call& node) {
  const Term y = convolve(node, node.input(0), node.input(1), node.optional_input(2));
  return finish_conv(node, y, node.optional_input(3));
}

Term fused_gemm(Call& node) {
  const auto parameter = [&](Text name) {
    return node.has(name) ? std::optional(node.number(name)) : std::nullopt;
  };
  const bool is_selu = node.text("activation", "") == "Selu";
  return apply_activation(
      node, as_standard(node, "Gemm")[0],
      {parameter("activation_alpha"), parameter(is_selu ? "activation_gamma" : "activation_beta")});
}

Term max_pool(Call& node, const Term& x) {
  return as_standard(
      node, "MaxPool", {x},
      {"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "storage_order", "strides"});
}

/// An NCHWc image declares the shape [batch, channels, height, width], and holds a block of
/// channels for each pixel. The model does not record how many: like ONNX Runtime, take it that it
/// was written on a machine such as this one.
int64_t channel_block() { return missing_on_host({"avx512f"}).empty() ? 16 : 8; }

Size blocks_in(const Term& x, int64_t axis) {
  x.builder().require({equals(floor_mod(x.size(axis), channel_block()), 0),
                       Message("{} was laid out for a CPU with narrower vectors; save the model at "
                               "ONNX Runtime's extended level of optimisation",
                               x.type())});
  return floor_div(x.size(axis), channel_block());
}

Term from_blocks(const Term& x) {
  require_rank(x, 4);
  const Term blocked =
      reshape(x, {x.size(0), blocks_in(x, 1), x.size(2), x.size(3), channel_block()});
  return reshape(move_axis(blocked, 4, 2), x.shape());
}

Term to_blocks(const Term& x) {
  require_rank(x, 4);
  const Term split =
      reshape(x, {x.size(0), blocks_in(x, 1), channel_block(), x.size(2), x.size(3)});
  return reshape(move_axis(split, 2, 4), x.shape());
}

/// Filters of fewer channels than a block are not blocked along those. Unless the convolution is
/// depthwise, its input is then a plain image.
Term blocked_conv(Call& node) {
  const Term w = input_of_rank(node, 1, 4);
  const bool is_wide = known_at_most(channel_block(), w.size(1));
  const Size inner = is_wide ? channel_block() : 1;
  const Term stored = reshape(w, {blocks_in(w, 0), is_wide ? blocks_in(w, 1) : w.size(1), w.size(2),
                                  w.size(3), inner, channel_block()});
  const Term filters = reshape(transpose(stored, {0, 5, 1, 4, 2, 3}), w.shape());
  const bool is_depthwise = w.size(1) == 1 && w.size(0) == positive(node, "group", 1);
  const Term x = is_wide || is_depthwise ? from_blocks(node.input()) : node.input();
  const std::optional<Term> residual = node.optional_input(3);
  return to_blocks(finish_conv(node, convolve(node, x, filters, node.optional_input(2)),
                               residual ? from_blocks(*residual) : residual));
}

/// Interpolates between neighbours along `axis`, for a whole `scale`.
Term stretched(Call& node, const Term& x, int64_t axis, const Size& scale, Text mode) {
  const Size& extent = x.size(axis);
  const Term place = cast(positions(node, extent * scale), x.dtype());
  const Term factor = place.scalar(scale);
  const Term last = place.scalar(extent - 1);
  Term at = mode == "half_pixel" ? (place + 0.5) / factor - 0.5 : place / factor;
  if (mode == "align_corners") at = place * last / place.scalar(max(extent * scale - 1, 1));
  at = clamp(at, at.scalar(0), last);
  const Term below = call("Floor", at);
  const auto line = [&](const Term& i) { return gather(x, cast(i, DType::I64), axis); };
  const Term share = along(at - below, axis, 4);
  return line(below) * (1 - share) + line(min(below + 1, last)) * share;
}

Term upsample(Call& node, Term x) {
  const Shape scales = per_axis(node, "scales", 4);
  const bool is_linear = node.choice("mode", {"nearest", "linear"}) == "linear";
  const Text mode =
      node.choice("coordinate_transformation_mode", {"asymmetric", "half_pixel", "align_corners"});
  if (scales[0] != 1 || scales[1] != 1 || !known_at_most(1, min(scales[2], scales[3])))
    fail("the scales {} must enlarge only the image", list_text(scales));
  for (const int64_t axis : {2, 3})
    x = is_linear ? stretched(node, x, axis, scales[axis], mode)
                  : repeat_each(x, axis, scales[axis]);
  return x;
}

void add_blocked_lifters(Lifters& lifters) {
  const std::string domain = "com.microsoft.nchwc.";
  const auto add = [&](const char* name, auto compute) {
    lifters.add(domain + name, [compute](Call& node) {
      return to_blocks(compute(node, from_blocks(node.input())));
    });
  };
  add("MaxPool", max_pool);
  add("AveragePool", average_pool);
  add("Upsample", upsample);
  add("GlobalAveragePool", [](Call&, const Term& x) { return global_average_pool(x); });
  add("GlobalMaxPool", [](Call&, const Term& x) { return reduce("ReduceMax", x, {2, 3}); });
  lifters.add(domain + "Conv", blocked_conv);
  lifters.add(domain + "ReorderInput", [](Call& node) {
    const Term given = input_of_rank(node, 0, 4);
    const Term x = node.flag("channels_last") ? move_axis(given, -1, 1) : given;
    return to_blocks(pad_axis(x, 1, 0, floor_mod(-x.size(1), channel_block())));
  });
  lifters.add(domain + "ReorderOutput", [](Call& node) {
    const Term y = slice(from_blocks(node.input()), 1, 0, positive(node, "channels"));
    return node.flag("channels_last") ? move_axis(y, 1, -1) : y;
  });
}

}  // namespace

void add_microsoft_optimised_lifters(Lifters& lifters) {
  lifters.add("com.microsoft.FusedConv", fused_conv);
  lifters.add("com.microsoft.FusedGemm", fused_gemm);
  lifters.add("com.microsoft.NhwcMaxPool", [](Call& node) {
    return move_axis(max_pool(node, move_axis(node.input(), -1, 1)), 1, -1);
  });
  add_blocked_lifters(lifters);
}

}  // namespace tenon::onnx
