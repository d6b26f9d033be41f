// Losses and optimisers.
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// `scores` are logarithms of probabilities, with the classes on axis 1.
Term likelihood_loss(Call& node, const Term& scores) {
  const Size& classes = scores.size(1);
  const Shape shape = concatenated({scores.size(0)}, part(scores.shape(), 2));
  Term labels = cast(with_shape(node, "the target", node.input(1), shape), DType::I64);
  Term is_counted = equal(labels, labels);
  if (node.has("ignore_index")) {
    is_counted = !equal(labels, labels.scalar(Size(node.integer("ignore_index"))));
    labels = masked(is_counted, labels);
  }
  const std::optional<Term> given = node.optional_input(2);
  const Term weights = masked(
      is_counted, given ? gather(widened(with_shape(node, "weight", *given, {classes})), labels)
                        : scores.scalar(1));
  const Term picked = squeeze(gather_elements(scores, unsqueeze(labels, {1}), 1), {1});
  Term loss = masked(is_counted, -picked * weights);

  const Text reduction = node.choice("reduction", {"mean", "sum", "none"});
  const auto sum = [](const Term& x) { return reshape(total(flat(x), {0}), {}); };
  if (reduction != "none") loss = sum(loss);
  return cast(reduction == "mean" ? loss / sum(weights) : loss, node.input().dtype());
}

Terms cross_entropy_loss(Call& node) {
  const Term scores = reduce("LogSoftmax", widened(node.input()), {1});
  return {likelihood_loss(node, scores), cast(scores, node.input().dtype())};
}

/// One tensor that is being optimised. All are of its type.
struct Parameter {
  Term rate;
  Term count;  ///< of the updates so far
  Term value;
  Term gradient;  ///< regularised
  Terms states;
};

/// `update` returns the new value and the new states. The node lists them kind by kind.
Terms optimise(Call& node, std::size_t states, Terms (*update)(Call&, const Parameter&)) {
  const Terms inputs = node.inputs(2);
  const std::size_t count = inputs.size() / (2 + states);
  if (count == 0 || count * (2 + states) != inputs.size()) {
    fail("needs {} inputs for each tensor", 2 + states);
  }
  Terms results(count * (1 + states), node.unwanted());
  for (std::size_t i = 0; i < count; ++i) {
    const Term& value = inputs[i];
    const auto scalar = [&](std::size_t k) {
      return cast(reshape(node.input(k), {}), value.dtype());
    };
    Parameter parameter{scalar(0), scalar(1), value,
                        value * node.number("norm_coefficient", 0) + inputs[count + i]};
    for (std::size_t k = 0; k < states; ++k)
      parameter.states.push_back(inputs[(2 + k) * count + i]);
    const Terms updated = update(node, parameter);
    for (std::size_t k = 0; k < updated.size(); ++k) results[k * count + i] = updated[k];
  }
  return results;
}

Terms adagrad(Call& node, const Parameter& p) {
  const Term rate = p.rate / (p.count * node.number("decay_factor", 0) + 1);
  const Term squares = p.states[0] + p.gradient * p.gradient;
  const Term spread = call("Sqrt", squares) + node.number("epsilon", 1e-6F);
  return {p.value - rate * p.gradient / spread, squares};
}

Terms momentum(Call& node, const Parameter& p) {
  const double alpha = node.number("alpha");
  const Term beta = where(is_zero(p.count), p.count.scalar(1), p.count.scalar(node.number("beta")));
  const Term velocity = p.states[0] * alpha + beta * p.gradient;
  const bool looks_ahead = node.choice("mode", {"standard", "nesterov"}) == "nesterov";
  return {p.value - p.rate * (looks_ahead ? p.gradient + velocity * alpha : velocity), velocity};
}

Terms adam(Call& node, const Parameter& p) {
  const double alpha = node.number("alpha", 0.9F);
  const double beta = node.number("beta", 0.999F);
  const Term mean = p.states[0] * alpha + p.gradient * (1 - alpha);
  const Term squares = p.states[1] * beta + p.gradient * p.gradient * (1 - beta);
  const auto filled = [&](double decay) {
    return 1 - call("Pow", {p.count.scalar(decay), p.count});
  };
  const Term rate =
      where(is_zero(p.count), p.rate, p.rate * call("Sqrt", filled(beta)) / filled(alpha));
  const Term moved =
      p.value - rate * mean / (call("Sqrt", squares) + node.number("epsilon", 1e-6F));
  return {moved * (1 - node.number("norm_coefficient_post", 0)), mean, squares};
}

}  // namespace

void add_training_lifters(Lifters& lifters) {
  lifters.add("NegativeLogLikelihoodLoss",
              [](Call& node) { return likelihood_loss(node, widened(node.input())); });
  lifters.add("SoftmaxCrossEntropyLoss", cross_entropy_loss);
  const std::string domain = "ai.onnx.preview.training.";
  lifters.add(domain + "Adagrad", [](Call& node) { return optimise(node, 1, adagrad); });
  lifters.add(domain + "Momentum", [](Call& node) { return optimise(node, 1, momentum); });
  lifters.add(domain + "Adam", [](Call& node) { return optimise(node, 2, adam); });
}

}  // namespace tenon::onnx
