// Softmax and the normalisation layers.
#include "frontends/onnx/lift/normalisation.h"

#include <algorithm>
#include <cmath>

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

constexpr double default_epsilon = 1e-5F;
/// Each channel of the window is a term of the sum.
constexpr int64_t max_response_window = 1024;

/// Before opset 13, the axis is the first of all those that are normalised together.
Term softmax(Call& node, std::string_view op) {
  const Term x = node.input();
  const bool flattens = node.opset() < 13;
  const int64_t axis = normal_axis(node.integer("axis", flattens ? 1 : -1), x.rank());
  return reduce(op, x, iota(axis, flattens ? x.rank() : axis + 1));
}

Term normalise(Call& node, std::string_view op, const Terms& inputs, const Ints& axes) {
  return call(op, inputs,
              {{"axes", shape_of(axes)}, {"epsilon", node.number("epsilon", default_epsilon)}});
}

Ints trailing_axes(Call& node) {
  const int64_t rank = node.input().rank();
  return iota(normal_axis(node.integer("axis", -1), rank), rank);
}

Terms layer_norm(Call& node) {
  const DType stash = node.dtype("stash_type", DType::F32);
  const Ints axes = trailing_axes(node);
  Terms inputs{node.input(0), node.input(1)};
  if (const std::optional<Term> bias = node.optional_input(2)) inputs.push_back(*bias);
  Terms results{normalise(node, "LayerNormalization", inputs, axes)};
  if (node.wants(1) || node.wants(2)) {
    const Term x = cast(inputs[0], arithmetic_type(stash));
    const Term mean = reduce("ReduceMean", x, axes);
    const Term variance = reduce("ReduceMean", (x - mean) * (x - mean), axes);
    results.push_back(cast(mean, stash));
    results.push_back(
        cast(1 / call("Sqrt", variance + node.number("epsilon", default_epsilon)), stash));
  }
  return results;
}

/// Shapes input `i`, which has `count` entries, to broadcast along axis 1 of a tensor of `rank`.
Term per_channel(Call& node, std::size_t i, const Size& count, int64_t rank) {
  const Term values = node.input(i);
  if (values.rank() != 1) fail("input {} should be a list, not {}", i, values.type().str());
  node.require(equals(values.size(0), count), "input {} has {} values for {} channels",
               Size(static_cast<int64_t>(i)), values.size(0), count);
  return reshape(values, concatenated({count}, Shape(std::max<int64_t>(rank - 2, 0), 1)));
}

/// Before opset 14, a node asks for training by naming more than one output.
bool is_training(Call& node) {
  const auto is_named = [](Text output) { return !output.empty(); };
  return node.flag("training_mode") ||
         (node.opset() < 14 && std::ranges::any_of(part(node.node().outputs, 1), is_named));
}

Terms batch_norm(Call& node) {
  const DType dtype = node.input().dtype();
  const Term x = widened(node.input());
  const Size channels = x.rank() > 1 ? x.size(1) : 1;
  // Without `spatial`, each pixel of each channel has statistics of its own.
  const bool is_spatial = node.flag("spatial", true) || x.rank() < 3;
  const Shape features = is_spatial ? Shape{channels} : part(x.shape(), 1);
  const auto operand = [&](std::size_t i) {
    return cast(is_spatial ? per_channel(node, i, channels, x.rank())
                           : with_shape(node, "a statistic", node.input(i), features),
                x.dtype());
  };
  Term mean = operand(3);
  Term variance = operand(4);
  const double momentum = node.number("momentum", 0.9F);

  Terms statistics;
  if (is_training(node)) {
    const Ints axes = concatenated({0}, is_spatial ? iota(2, x.rank()) : Ints());
    mean = reduce("ReduceMean", x, axes);
    variance = reduce("ReduceMean", (x - mean) * (x - mean), axes);
    for (const auto& [i, batch] : {std::pair{3, mean}, {4, variance}}) {
      const Term blend = operand(i) * momentum + batch * (1 - momentum);
      statistics.push_back(cast(reshape(blend, features), node.input(i).dtype()));
    }
    // The old form also returns the batch's own.
    for (const Term& batch : node.opset() < 14 ? Terms{mean, variance} : Terms()) {
      statistics.push_back(cast(reshape(batch, features), dtype));
    }
  }
  const Term scale = operand(1) / call("Sqrt", variance + node.number("epsilon", default_epsilon));
  return concatenated({cast((x - mean) * scale + operand(2), dtype)}, statistics);
}

Term instance_norm(Call& node) {
  const Term x = node.input();
  const Terms inputs{x, per_channel(node, 1, x.size(1), x.rank()),
                     per_channel(node, 2, x.size(1), x.rank())};
  return normalise(node, "LayerNormalization", inputs, iota(2, x.rank()));
}

/// The scale and bias are per group before opset 21, and per channel after.
Term group_norm(Call& node) {
  node.ignore({"stash_type"});
  const Term x = node.input();
  const int64_t groups = positive(node, "num_groups");
  const Shape split{groups, floor_div(x.size(1), groups)};
  const Shape affine =
      concatenated({groups, node.opset() < 21 ? 1 : split[1]}, Shape(x.rank() - 2, 1));
  const Term grouped =
      reshape(x, concatenated(concatenated({x.size(0)}, split), part(x.shape(), 2)));
  const Terms inputs{grouped, reshape(node.input(1), affine), reshape(node.input(2), affine)};
  return reshape(normalise(node, "LayerNormalization", inputs, iota(2, grouped.rank())), x.shape());
}

/// Divides by the largest magnitude first, so that the norm neither overflows nor underflows.
Term lp_norm(Call& node) {
  const Term x = widened(node.input());
  const Ints axes{node.integer("axis", -1)};
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) fail("attribute p is {}; supported: 1, 2", p);
  const Term largest = reduce("ReduceMax", call("Abs", x), axes);
  const Term scaled = x / where(less(largest, x.scalar(INFINITY)), largest, x.scalar(1));
  const Term norm =
      p == 1 ? total(call("Abs", scaled), axes) : call("Sqrt", total(scaled * scaled, axes));
  return cast(masked(!is_zero(largest), scaled / norm), node.input().dtype());
}

Term mean_variance_norm(Call& node) {
  const Term x = widened(node.input());
  Ints axes = node.integers("axes", Ints{0, 2, 3});
  // The two flags are those of the experimental operator, before opset 9.
  if (axes.empty() || node.flag("across_channels")) axes = iota(0, x.rank());
  const Term centred = x - reduce("ReduceMean", x, axes);
  if (!node.flag("normalize_variance", true)) return cast(centred, node.input().dtype());
  const Term deviation = call("Sqrt", reduce("ReduceMean", centred * centred, axes));
  return cast(centred / (deviation + node.number("epsilon", 1e-9F)), node.input().dtype());
}

Term local_response_norm(Call& node) {
  const Term x = widened(node.input());
  const int64_t size = positive(node, "size");
  if (size > max_response_window) fail("attribute size is above {}", max_response_window);
  const Term squares = pad_axis(x * x, 1, (size - 1) / 2, size / 2);
  Term sum = slice(squares, 1, 0, x.size(1));
  for (int64_t i = 1; i < size; ++i) sum = sum + slice(squares, 1, i, x.size(1));
  const Term base =
      sum * (node.number("alpha", 1e-4F) / static_cast<double>(size)) + node.number("bias", 1);
  const double beta = node.number("beta", 0.75);
  const Term root = call("Sqrt", base);
  const Term power = beta == 0.75 ? root * call("Sqrt", root) : call("Pow", {base, x.scalar(beta)});
  return cast(x / power, node.input().dtype());
}

}  // namespace

Term lift_rms_norm(Call& node) {
  node.ignore({"stash_type"});
  const Term result = normalise(node, "RMSNormalization", node.inputs(), trailing_axes(node));
  return cast(result, node.input(1).dtype());
}

void add_normalisation_lifters(Lifters& lifters) {
  lifters.add("Softmax", [](Call& node) { return softmax(node, "Softmax"); });
  lifters.add("LogSoftmax", [](Call& node) { return softmax(node, "LogSoftmax"); });
  lifters.add("LayerNormalization", layer_norm);
  lifters.add("RMSNormalization", lift_rms_norm);
  lifters.add("BatchNormalization", batch_norm);
  lifters.add("InstanceNormalization", instance_norm);
  lifters.add("GroupNormalization", group_norm);
  lifters.add("LpNormalization", lp_norm);
  lifters.add("MeanVarianceNormalization", mean_variance_norm);
  lifters.add("LRN", local_response_norm);
}

}  // namespace tenon::onnx
