#include "compiler/precision/fixed_scales.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "ir/editing.h"
#include "ops/codes.h"
#include "passes/passes.h"

namespace tenon {
namespace {

using enum DType;

/// Inputs that the samples have not shown may reach further.
constexpr double headroom = 1.5;
/// A channel that the samples have left nearly silent may not stay so.
constexpr double least_share = 1.0 / 16;

/// x = (code - zero) * steps[channel]
struct Steps {
  Tensor steps;
  int zero;
};

/// Channels differ in size. With one step for all, the small ones would get few codes; with each
/// its own, their weights would, since the steps are folded into those. The root shares the loss.
Steps equalised(const ChannelStatistics& seen) {
  const std::span<const float> lowest = seen.lowest.values<const float>();
  const std::span<const float> highest = seen.highest.values<const float>();
  const double widest = std::max({-std::ranges::min(lowest), std::ranges::max(highest), 0x1p-60F});
  const Tensor steps(F32, {std::ssize(lowest)});
  double low = 0;
  double high = 0x1p-60;
  for (std::size_t c = 0; c < lowest.size(); ++c) {
    const double share =
        std::sqrt(std::max(std::max(-lowest[c], highest[c]) / widest, least_share));
    steps.values<float>()[c] = static_cast<float>(share);
    low = std::min(low, lowest[c] / share);
    high = std::max(high, highest[c] / share);
  }
  const double step = headroom * (high - low) / UINT8_MAX;
  for (float& own : steps.values<float>()) own *= static_cast<float>(step);
  return {steps, static_cast<int>(std::lround(UINT8_MAX * -low / (high - low)))};
}

/// As early as can be, where an epilogue can do it. The rounding keeps the order of each channel's
/// values, so a maximum may follow it, and it clamps as a Relu does.
Term quantised(const Term& x, const Quantisation& by) {
  const Node* producer = x.value()->producer();
  if (producer != nullptr && producer->is("MaxPool") && !by.zero &&
      producer->input()->uses().size() == 1 && producer->parent() == &x.builder().region()) {
    return call("MaxPool", {quantised(x.term(producer->input()), by)}, producer->attributes);
  }
  const bool clamps = producer != nullptr && producer->is("Relu") && !by.zero;
  const Term steps = (clamps ? x.term(producer->input()) : x) * (1 / by.scale);
  return Quantisation{steps.scalar(1), by.zero}.quantise(steps, U8);
}

class Fixer {
 public:
  Fixer(IrGraph& graph, const PrecisionPlan& plan) : graph_(graph), plan_(plan) {}

  void run() {
    std::vector<Node*> convs = all_nodes(graph_.body());
    std::erase_if(convs, [&](const Node* node) { return !is_fixed(*node); });
    if (convs.empty()) return;
    const std::vector<Value*> inputs = float_inputs_behind(convs);
    for (Node* conv : convs) {
      if (!rounded_.contains(conv->input())) round_input(*conv);
    }
    pass_on_nans(inputs);
    remove_dead_code(graph_);
  }

 private:
  bool is_fixed(const Node& node) const {
    return can_fix_scales(node) && plan_.input_of(node) != nullptr;
  }

  /// For all such convolutions that read it. If only a residual connection would then still need
  /// the floats, it reads the codes too.
  void round_input(Node& conv) {
    Value* x = conv.input();
    const std::vector<Node*> nodes = conv.parent()->nodes();
    const std::span later(std::ranges::find(nodes, &conv), nodes.end());
    const auto is_later = [&](const Use& use) { return std::ranges::count(later, use.user) != 0; };
    const auto needs_codes = [&](const Use& use) { return is_fixed(*use.user) && is_later(use); };
    const auto can_do_with_codes = [&](const Use& use) {
      return needs_codes(use) || (use.user->is("Add") && is_later(use));
    };
    std::vector<Use> readers = x->uses();
    if (!std::ranges::all_of(readers, can_do_with_codes))
      std::erase_if(readers, std::not_fn(needs_codes));

    const Node* producer = x->region() == conv.parent() ? x->producer() : nullptr;
    const bool will_fuse =
        producer != nullptr && (producer->op().is_elementwise || producer->is("MaxPool"));
    Builder builder(graph_, conv, will_fuse ? producer->origins : conv.origins);
    const auto [tensor, zero] = equalised(*plan_.input_of(conv));
    Quantisation by{{builder, builder.constant(tensor)}};
    if (zero != 0) by.zero = by.scale.term(builder.scalar(U8, zero));
    const Term given =
        reshape(by.scale.term(x), concatenated(part(x->shape(), 0, -1), by.scale.shape()));
    const Term real = by.dequantise(quantised(given, by));
    rounded_.insert(real);
    for (const Use& use : readers)
      use.user->set_input(use.operand, is_fixed(*use.user) ? real : reshape(real, x->shape()));
  }

  std::vector<Value*> float_inputs_behind(std::vector<Node*> pending) const {
    std::unordered_set<const Value*> seen;
    while (!pending.empty()) {
      const Node* node = pending.back();
      pending.pop_back();
      std::vector<Value*> sources = node->inputs();
      for (const auto& region : node->regions()) pending.push_back(&region->yield());
      for (Value* source : sources) {
        if (seen.insert(source).second && source->producer() != nullptr)
          pending.push_back(source->producer());
      }
    }
    std::vector<Value*> inputs = graph_.body().parameters();
    std::erase_if(inputs,
                  [&](const Value* x) { return !seen.contains(x) || !is_float(x->dtype()); });
    return inputs;
  }

  /// A code cannot hold a NaN or an infinity, which would so become a plausible number. Each item
  /// of a batch whose input has one gets NaN in its outputs.
  void pass_on_nans(const std::vector<Value*>& inputs) const {
    Builder builder(graph_, graph_.body().yield(), {{"precision", "NaNs"}});
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      Term y(builder, graph_.body().results()[i]);
      if (!is_float(y.dtype()) || graph_.outputs[i].kind != GraphOutput::Kind::Returned) continue;
      for (const Term& x : terms_of(builder, inputs)) {
        const bool shares_batch = x.rank() > 0 && y.rank() > 0 && x.size(0) == y.size(0);
        // NOLINTNEXTLINE(misc-redundant-expression): NaN where x is not finite
        const Term zero_or_nan = total(x - x, iota(shares_batch ? 1 : 0, x.rank()));
        y = y - cast(shares_batch ? along(zero_or_nan, 0, y.rank()) : reshape(zero_or_nan, {}),
                     y.dtype());
      }
      graph_.body().yield().set_input(i, y);
    }
  }

  IrGraph& graph_;
  const PrecisionPlan& plan_;
  std::unordered_set<const Value*> rounded_;
};

}  // namespace

bool can_fix_scales(const Node& layer) {
  if (!layer.is("Conv") || layer.attributes.size("groups") != 1) return false;
  const Value* weights = layer.input(1);
  return weights->dtype() == F32 && is_constant_expression(weights) &&
         known_at_most(product(part(weights->shape(), 0, -1)), most_depth_in_bytes);
}

void fix_scales(IrGraph& graph, const PrecisionPlan& plan) { Fixer(graph, plan).run(); }

}  // namespace tenon
