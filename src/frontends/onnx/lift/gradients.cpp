// MaximumGrad and MinimumGrad, in Tenon's own domain.
#include <array>

#include "frontends/onnx/lifters.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

Terms gradient(Call& node, std::string_view op) {
  constexpr std::array switches{"grad_x", "grad_y"};
  const std::array computed{node.flag(switches[0], true), node.flag(switches[1], true)};
  if (!computed[0] && !computed[1]) fail("grad_x and grad_y cannot both be 0");
  const Terms inputs{node.input(0), node.input(1), node.input(2)};
  Terms shares;
  shares.reserve(switches.size());
  for (int i = 0; i < std::ssize(switches); ++i) {
    if (!computed[i] && node.wants(i)) fail("output y{} is used, but {} is 0", i + 1, switches[i]);
    shares.push_back(computed[i] ? call(op, inputs, {{"operand", Size(i)}}) : node.unwanted());
  }
  return shares;
}

}  // namespace

void add_gradient_lifters(Lifters& lifters) {
  lifters.add("ai.tenon.MaximumGrad", [](Call& node) { return gradient(node, "MaximumGrad"); });
  lifters.add("ai.tenon.MinimumGrad", [](Call& node) { return gradient(node, "MinimumGrad"); });
}

}  // namespace tenon::onnx
