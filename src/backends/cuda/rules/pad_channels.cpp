// A convolution reads an image a chunk of channels at a time. With three channels it would have to
// gather single elements, once for each window that holds them, so the image is first written out
// with zeros in the missing channels. The weights for those are zeros too, so no NaN can come of
// it.
#include "backends/cuda/cuda_target.h"
#include "backends/cuda/rules/rules.h"
#include "ir/editing.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

Term padded(std::string_view op, const Term& x, int64_t axis, const Size& zeros) {
  const Term narrow = before_widening(x);
  Shape after(x.rank(), 0);
  after.end()[axis] = zeros;
  const Attributes pads{{"before", Shape(x.rank(), 0)}, {"after", after}};
  return cast(call(op, {narrow, narrow.scalar(0)}, pads), x.dtype());
}

Rule pad_channels(bool rounds_to_bf16) {
  const Pattern x = any();
  const Pattern w = constant();
  const auto missing = [=](const Match& m) {
    const DType read_as = rounds_to_bf16 ? DType::BF16 : before_widening(m[x]).dtype();
    return floor_mod(-m[w].size(-2), chunk_bytes / bytes_of(read_as));
  };
  return Rule(op("Conv", {x, w}))
      .when([=](const Match& m) {
        const Term weights = before_widening(m[w]);
        return m.root_node().attributes.size("groups") == 1 && is_float(weights.dtype()) &&
               constant_in(viewed_source(weights)) != nullptr &&
               product(Window::of(m.root_node()).kernel) != 1 && missing(m) != 0;
      })
      .replace([=](const Match& m) {
        return call(
            "Conv",
            {padded("Pad", m[x], -1, missing(m)), padded("PadWeights", m[w], -2, missing(m))},
            m.root_node().attributes);
      });
}

}  // namespace

void add_pad_channels_rules(RuleSet& rules, bool rounds_to_bf16) {
  rules.add(Phase::Tune, "pad_channels", [=] { return pad_channels(rounds_to_bf16); });
}

}  // namespace tenon
