// The experimental operators that ONNX dropped at opset 10, and ONNX Runtime still runs.
#include "frontends/onnx/lift/activations.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

Term image_scaler(Call& node) {
  const Term x = input_of_rank(node, 0, 4);
  const Term bias = list_of(node, x.dtype(), node.numbers("bias"));
  return x * node.number("scale", 1) + along(with_shape(node, "bias", bias, {x.size(1)}), 1, 4);
}

/// `border` is the left, top, right and bottom. `scale` gives the height and the width in place of
/// the last two.
Term crop(Call& node) {
  Term x = input_of_rank(node, 0, 4);
  const Shape border = per_axis(node, "border", 4);
  for (const int64_t i : {0, 1}) {
    const Size& start = border[1 - i];
    const Size room = x.size(2 + i) - start;
    const Size count = node.has("scale") ? per_axis(node, "scale", 2)[i] : room - border[3 - i];
    for (const Condition& fits : {at_most(0, count), at_most(count, room)})
      node.require(fits, "the crop does not fit {}", x.type());
    x = slice(x, 2 + i, start, max(count, 0));
  }
  return x;
}

Term parametric_softplus(Call& node) {
  const Term x = node.input() * node.number("beta");
  return activate(node, "Softplus", x) * node.number("alpha");
}

}  // namespace

void add_retired_lifters(Lifters& lifters) {
  lifters.add("Affine", [](Call& node) {
    return node.input() * node.number("alpha", 1) + node.number("beta", 0);
  });
  lifters.add("Crop", crop);
  lifters.add("DynamicSlice", lifters.table().at("Slice"));
  lifters.add("ImageScaler", image_scaler);
  lifters.add("ParametricSoftplus", parametric_softplus);
  lifters.add("Scale", [](Call& node) { return node.input() * node.number("scale", 1); });
  lifters.add("ScaledTanh", [](Call& node) {
    return call("Tanh", node.input() * node.number("beta")) * node.number("alpha");
  });
  // ONNX Runtime writes these into a model that it has placed on a GPU.
  for (const char* name : {"MemcpyFromHost", "MemcpyToHost"})
    lifters.add(name, lifters.table().at("Identity"));
}

}  // namespace tenon::onnx
