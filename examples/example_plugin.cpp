// A plugin with an elementwise operator, an operator with a host kernel, and a fusion rule.
//
//     c++ -std=c++20 -O2 example_plugin.cpp $(python -m tenon.plugin_flags) -o example_plugin.so
//     tenon compile model.onnx --plugin example_plugin.so
#include <tenon/plugin.h>
#include <tenon/rewrite/rule.h>

#include <algorithm>
#include <cmath>

namespace {

using namespace tenon;

void infer_kth_smallest(Inference& in) {
  Shape shape = in.shape();
  if (shape.empty()) throw Error("a scalar has no rows");
  const Size& k = in.attributes.size("k");
  in.require(at_most(0, k), "k is {}, which is negative", k);
  in.require(at_most(k + 1, shape.back()), "k is {}, and the rows of {} are shorter", k, in.type());
  shape.pop_back();
  in.result(in.dtype(), shape);
}

/// Inference has checked `k`, and the tensors are dense.
void kth_smallest(const HostCall& call) {
  const std::int64_t length = call.inputs[0].shape.back();
  const std::int64_t k = call.attribute("k").integers[0];
  const auto* input = static_cast<const float*>(call.inputs[0].data);
  auto* result = static_cast<float*>(call.result.data);
  std::int64_t rows = 1;
  for (const std::int64_t size : call.result.shape) rows *= size;

  std::vector<float> row;
  for (std::int64_t i = 0; i < rows; ++i) {
    row.assign(input + i * length, input + (i + 1) * length);
    if (std::ranges::any_of(row, [](float x) { return std::isnan(x); })) {
      throw Error("a NaN has no rank");
    }
    std::ranges::nth_element(row, row.begin() + k);
    result[i] = row[k];
  }
}

Rule squared_relu() {
  const Pattern x = any([](const Value& value) { return is_float(value.dtype()); });
  const Pattern relu = op("Relu", {x});
  return Rule(relu * relu).exclusive().replace([=](const Match& m) {
    return call("com.example.SquaredRelu", m[x]);
  });
}

void define(Registry& ops, RuleSet& rules) {
  ops.op("com.example.SquaredRelu").input("X", floats).elementwise([](const Expr& x) {
    const Expr positive = max(x, 0);
    return positive * positive;
  });
  ops.op("com.example.KthSmallest")
      .input("X", {DType::F32})
      .attribute("k", Size(0))
      .infer(infer_kth_smallest)
      .host("kth_smallest");

  rules.add(Phase::Fuse, "squared_relu", squared_relu).only_for("cpu");
}

}  // namespace

const tenon::Plugin tenon_plugin{
    .name = "example", .define = define, .host_kernels = {{"kth_smallest", kth_smallest}}};
