// Layer, RMS and group normalisation, however they are written out. One rule finds the statistics
// and makes the operator with a scale of 1; another then moves gamma and beta into it.
#include <algorithm>

#include "ir/axis_flow.h"
#include "rewrite/builtin.h"

namespace tenon {
namespace {

Pattern clamped(const Pattern& x) { return either({op("Max", {x, 0}), op("Relu", {x}), x}); }

/// Axes of size 1 may lie anywhere. Keras normalises [1, rows, columns, 1] over all but the rows.
bool are_trailing(const Ints& axes, const Shape& shape) {
  Ints long_axes = iota(0, std::ssize(shape));
  std::erase_if(long_axes, [&](int64_t axis) { return shape[axis] == 1; });
  return !axes.empty() && std::ranges::is_partitioned(long_axes, [&](int64_t axis) {
    return std::ranges::count(axes, axis) == 0;
  });
}

/// sqrt(mean(square) + epsilon). The matcher sees that dividing by it is multiplying by its
/// reciprocal, and `simplify` has turned a power of -0.5 into that.
struct Spread {
  explicit Spread(const Pattern& deviation)
      : variance(op("ReduceMean", {either({deviation * deviation, op("Pow", {deviation, 2})})})),
        sum(clamped(variance) + maybe(epsilon)),
        radicand(clamped(sum)),
        root(either({op("Sqrt", {radicand}), op("Pow", {radicand, 0.5})})) {}

  Pattern epsilon = any();
  Pattern variance;
  Pattern sum;
  Pattern radicand;
  Pattern root;

  Ints axes(const Match& m) const { return m.attributes(variance).integers("axes"); }

  /// The guards that all the norms share. They follow those of `rule`.
  Rule guard(Rule rule, const Pattern& x) const {
    const Spread s = *this;
    return std::move(rule)
        .when([=](const Match& m) { return is_float(m[x].dtype()); })
        .require("the axes are not the trailing ones",
                 [=](const Match& m) { return are_trailing(s.axes(m), m[x].shape()); })
        .require("epsilon is not a known scalar",
                 [=](const Match& m) {
                   return !m.has(s.epsilon) || scalar_in(m[s.epsilon]).has_value();
                 })
        .require("a negative epsilon is clamped",
                 [=](const Match& m) {
                   return m.number(s.epsilon) >= 0 || m[s.radicand].value() == m[s.sum].value();
                 })
        .require("a constant adds axes",
                 [=](const Match& m) { return m[s.root].rank() == m[x].rank(); })
        .exclusive();
  }

  Term normalise(const Match& m, std::string_view op, const Term& x) const {
    return call(op, {x, x.scalar(1)},
                {{"axes", shape_of(axes(m))}, {"epsilon", m.number(epsilon)}});
  }
};

/// The value, or a cast of it that loses nothing. `only_widens` checks the second.
Pattern maybe_cast(const Pattern& value) { return optional_op("Cast", value); }

bool only_widens(const Match& m) {
  return std::ranges::all_of(m.nodes(), [](const Node* node) {
    return !node->is("Cast") ||
           (is_float(node->output()->dtype()) &&
            bytes_of(node->input()->dtype()) < bytes_of(node->output()->dtype()));
  });
}

struct Moments {
  Pattern x = any();
  Pattern mean = op("ReduceMean", {x});
  /// This difference is a pattern of its own, so it need not be the one that is scaled.
  Spread spread{maybe_cast(either({x - mean, mean - x}))};

  Rule guard(const Pattern& pattern) const {
    const Moments parts = *this;
    return spread.guard(Rule(pattern)
                            .when(only_widens)
                            .require("the two means are over different axes",
                                     [=](const Match& m) {
                                       return m.attributes(parts.mean) ==
                                              m.attributes(parts.spread.variance);
                                     }),
                        x);
  }

  Term normalise(const Match& m) const {
    return spread.normalise(m, "LayerNormalization", cast(m[x], m.root().dtype()));
  }
};

Rule layer_norm() {
  const Moments p;
  const Pattern gamma = any();
  return p.guard(maybe_cast(p.x - p.mean) * maybe(gamma) / p.spread.root)
      .replace([=](const Match& m) {
        return m.has(gamma) ? p.normalise(m) * m[gamma] : p.normalise(m);
      });
}

/// x * s + (beta - mean * s), where s = gamma / sqrt(variance + epsilon).
Rule layer_norm_for_inference() {
  const Moments p;
  const Pattern gamma = any();
  const Pattern beta = any();
  const Pattern gamma_of_x = maybe(gamma);
  const Pattern gamma_of_mean = maybe(gamma);
  const Pattern scaled = p.x * gamma_of_x / p.spread.root;
  const auto shift = [&](const Pattern& mean) { return mean * gamma_of_mean / p.spread.root; };
  return p
      .guard(either({scaled - shift(p.mean) + maybe(beta),
                     scaled + shift(op("Neg", {p.mean})) + maybe(beta)}))
      .require("x and its mean have different scales",
               [=](const Match& m) { return m.has(gamma_of_x) == m.has(gamma_of_mean); })
      .replace([=](const Match& m) {
        const Term y = m.has(gamma) ? p.normalise(m) * m[gamma] : p.normalise(m);
        return m.has(beta) ? y + m[beta] : y;
      });
}

/// A layer norm that was refused stays a near miss, and is not taken for an RMS norm.
bool is_not_centred(const Value& value) {
  const Node* node = value.producer();
  return node == nullptr || !node->is("Sub") || node->input(1)->producer() == nullptr ||
         !node->input(1)->producer()->is("ReduceMean");
}

Rule rms_norm() {
  const Pattern x = any(is_not_centred);
  const Pattern gamma = any();
  const Spread spread(x);
  return spread.guard(Rule(x * maybe(gamma) / spread.root), x).replace([=](const Match& m) {
    const Term y = spread.normalise(m, "RMSNormalization", m[x]);
    return m.has(gamma) ? y * m[gamma] : y;
  });
}

/// Moves a factor, or a term, into a norm that has none yet.
Rule absorb_gamma_or_beta(const std::string& name) {
  const Pattern x = any();
  const Pattern gamma = any();
  const Pattern beta = any();
  const Pattern unscaled = op(name, {x, 1});
  const Pattern unshifted = op(name, {x, gamma});
  const auto norm = [=](const Match& m) { return m.has(beta) ? unshifted : unscaled; };
  return Rule(either({op("Mul", {unscaled, gamma}), op("Add", {unshifted, beta})}))
      .when([=](const Match& m) {
        return m[x].shape() == m.root().shape() && m[norm(m)].value()->uses().size() == 1;
      })
      .replace([=](const Match& m) {
        std::vector<Term> operands{m[x], m[gamma]};
        if (m.has(beta)) operands.push_back(m[beta]);
        return call(name, operands, m.attributes(norm(m)));
      });
}

/// A smaller value that, reshaped, broadcasts to the same elements as one made by Expand or Tile.
struct Unbroadcast {
  Value* source;
  Shape shape;
};

std::optional<Unbroadcast> unbroadcast(Value* value) {
  const Index start = index_over(value->shape());
  Index index = start;
  for (Value* source = value; source->producer() != nullptr;) {
    const Node& view = *source->producer();
    if (view.op().form != Form::View) break;
    index = view.op().source_index(view, index);
    source = view.input();
    const Size position = flatten(index, source->shape());
    Shape shape = value->shape();
    Index kept = start;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if ((position.axes() & start[axis].axes()) != 0) continue;
      shape[axis] = 1;
      kept[axis] = 0;
    }
    if (shape != value->shape() && product(shape) == source->type.count() &&
        flatten(kept, shape) == position) {
      return Unbroadcast{source, shape};
    }
  }
  return std::nullopt;
}

Rule drop_broadcast() {
  const auto is_norm = [](const Op& op) {
    return op.name == "LayerNormalization" || op.name == "RMSNormalization";
  };
  return Rule(op(is_norm))
      .when([](const Match& m) {
        return std::ranges::any_of(part(m.root_node().inputs(), 1),
                                   [](Value* operand) { return unbroadcast(operand).has_value(); });
      })
      .replace([](const Match& m) {
        std::vector<Term> operands = m.operands();
        for (Term& operand : std::span(operands).subspan(1)) {
          if (const std::optional<Unbroadcast> small = unbroadcast(operand)) {
            operand = reshape(operand.term(small->source), small->shape);
          }
        }
        return call(m.root_node().op().name, operands, m.root_node().attributes);
      });
}

/// [N, C, ...] as [N, groups, C / groups, ...].
Shape in_groups(const Shape& shape, const Size& groups) {
  return concatenated({shape[0], groups, floor_div(shape[1], groups)}, part(shape, 2));
}

/// A layer norm over each group of channels, between two reshapes. ONNX's operator is imported so,
/// and PyTorch exports it so, as an InstanceNormalization of [N, groups, rest].
Rule group_norm() {
  const Pattern norm = op("LayerNormalization");
  return Rule(op("Reshape", {norm}))
      .when([=](const Match& m) {
        const Shape& shape = m.root().shape();
        const Term grouped = m[norm];
        const Node* split = m.node(norm).input()->producer();
        if (split == nullptr || !split->is("Reshape") || split->input()->shape() != shape ||
            shape.size() < 2 || std::ssize(shape) == max_rank || grouped.rank() < 3 ||
            grouped.size(0) != shape[0] ||
            m.attributes(norm).integers("axes") != iota(2, grouped.rank())) {
          return false;
        }
        const Size& groups = grouped.size(1);
        const bool splits_channels = groups.is_constant() && groups != 0 && groups != shape[1] &&
                                     floor_mod(shape[1], groups) == 0;
        const auto is_per_group = [&](const Value* operand) {
          return operand->type.count() == 1 ||
                 operand->shape() == concatenated({groups}, Shape(grouped.rank() - 2, 1));
        };
        return splits_channels &&
               (grouped.shape() == in_groups(shape, groups) ||
                std::ranges::all_of(part(m.node(norm).inputs(), 1), is_per_group));
      })
      .exclusive()
      .replace([=](const Match& m) {
        const Shape shape = in_groups(m.root().shape(), m[norm].size(1));
        const int64_t rank = std::ssize(shape);
        std::vector<Term> operands;
        for (Value* input : m.node(norm).inputs()) {
          const Term operand = m.root().term(input);
          const Shape per_group = concatenated({operand.type().count()}, Shape(rank - 2, 1));
          const bool fits = m[norm].shape() == shape;
          operands.push_back(fits ? operand
                                  : reshape(operand, operands.empty() ? shape : per_group));
        }
        Attributes attributes = m.attributes(norm);
        attributes.set("axes", shape_of(iota(2, rank)));
        return reshape(call("GroupNormalization", operands, attributes), m.root().shape());
      });
}

/// Applies gamma and beta to the groups, where a loop nest can share one group's statistics. An
/// image that is stored channels last has them applied by channel.
Rule group_norm_gamma_or_beta() {
  const Pattern norm = op("GroupNormalization");
  const Pattern grouped = either({norm, op("Mul", {norm, any()})});
  const Pattern merged = op("Reshape", {grouped});
  const Pattern per_channel = any();
  return Rule(either({op("Mul", {merged, per_channel}), op("Add", {merged, per_channel})}))
      .when([=](const Match& m) {
        const Shape& shape = m.root().shape();
        const Term factor = m[per_channel];
        const int64_t channel_axis = factor.rank() - std::ssize(shape) + 1;
        return shape.size() >= 2 && m[merged].shape() == shape && channel_axis >= 0 &&
               factor.size(channel_axis) == shape[1] && factor.type().count() == shape[1] &&
               m[grouped].shape() == in_groups(shape, m[norm].size(1)) &&
               !follows_a_transpose(m.node(norm).input());
      })
      .exclusive()
      .replace([=](const Match& m) {
        const Term y = m[grouped];
        const Shape shape = concatenated(part(y.shape(), 1, 3), Shape(y.rank() - 3, 1));
        return reshape(call(m.root_node().op().name, {y, reshape(m[per_channel], shape)}),
                       m.root().shape());
      });
}

}  // namespace

void add_normalisation_rules(RuleSet& rules) {
  constexpr Phase fuse = Phase::Fuse;
  rules.add(fuse, "layer_norm", layer_norm).counted_as("LayerNormalization");
  rules.add(fuse, "layer_norm", layer_norm_for_inference);
  rules.add(fuse, "layer_norm", [] { return absorb_gamma_or_beta("LayerNormalization"); });
  rules.add(fuse, "rms_norm", rms_norm).counted_as("RMSNormalization");
  rules.add(fuse, "rms_norm", [] { return absorb_gamma_or_beta("RMSNormalization"); });
  rules.add(fuse, "group_norm", group_norm).counted_as("GroupNormalization");
  rules.add(fuse, "group_norm", group_norm_gamma_or_beta);
  rules.add(fuse, "drop_expand", drop_broadcast);
}

}  // namespace tenon
