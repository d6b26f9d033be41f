// Einsum, as one batched MatMul for each operand after the first.
#include <algorithm>
#include <cctype>

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

constexpr std::string_view ellipsis = "...";
/// Labels for the axes under an ellipsis, which line up at the back. They sort before the letters.
constexpr std::string_view unnamed = "!\"#$%&'()*+/:;<=";
static_assert(unnamed.size() == max_rank);

using Labels = std::string;

/// Those of `labels` that are also in `others`, or else those that are not.
Labels those(Labels labels, const Labels& others, bool shared = true) {
  std::erase_if(labels, [&](char label) { return (others.find(label) != Labels::npos) != shared; });
  return labels;
}

Labels without(const Labels& labels, const Labels& others) { return those(labels, others, false); }

/// A tensor with a label for each axis.
struct Operand {
  Term term;
  Labels labels;

  Ints axes(const Labels& wanted) const {
    Ints found;
    for (const char label : wanted) found.push_back(static_cast<int64_t>(labels.find(label)));
    return found;
  }
  Shape sizes(const Labels& wanted) const { return permuted(term.shape(), axes(wanted)); }
  Term arranged(const Labels& order) const { return transpose(term, axes(order)); }

  Operand summed_over(const Labels& dropped) const {
    if (dropped.empty()) return *this;
    return {squeeze(total(term, axes(dropped)), axes(dropped)), without(labels, dropped)};
  }
};

/// Where a label occurs twice, keeps the diagonal.
Operand take_diagonals(Call& node, Operand x) {
  for (std::size_t axis = 0; axis < x.labels.size(); ++axis) {
    const char label = x.labels[axis];
    const auto first = static_cast<int64_t>(x.labels.find(label));
    const auto second = static_cast<int64_t>(axis);
    if (first == second) continue;
    const Size n = x.term.size(first);
    node.require(equals(n, x.term.size(second)), "{} has no diagonal", x.term.type());
    const Term square = move_axis(move_axis(x.term, second, -1), first, -1);
    const Term merged = reshape(square, concatenated(part(square.shape(), 0, -2), {n * n}));
    const Labels labels = x.labels.erase(second, 1).erase(first, 1) + label;
    return take_diagonals(node, {slice(merged, -1, 0, n, n + 1), labels});
  }
  return x;
}

/// Sums over every label that is not in `needed`.
Operand contract(Operand a, Operand b, const Labels& needed) {
  a = a.summed_over(without(a.labels, b.labels + needed));
  b = b.summed_over(without(b.labels, a.labels + needed));
  const Labels batch = those(those(a.labels, b.labels), needed);
  const Labels inner = without(those(a.labels, b.labels), needed);
  const Labels rows = without(a.labels, b.labels);
  const Labels columns = without(b.labels, a.labels);

  Shape depth = a.sizes(inner);
  for (std::size_t i = 0; i < depth.size(); ++i) depth[i] = broadcast(depth[i], b.sizes(inner)[i]);
  const Shape left_batch = a.sizes(batch);
  const Shape right_batch = b.sizes(batch);
  const Term left =
      reshape(expand(a.arranged(batch + rows + inner), concatenated(a.sizes(batch + rows), depth)),
              concatenated(left_batch, {product(a.sizes(rows)), product(depth)}));
  const Term right =
      reshape(expand(b.arranged(batch + inner + columns),
                     concatenated(concatenated(right_batch, depth), b.sizes(columns))),
              concatenated(right_batch, {product(depth), product(b.sizes(columns))}));
  const Term result = inner.empty() ? left * right : matmul(left, right);
  const Shape shape =
      concatenated(part(result.shape(), 0, -2), concatenated(a.sizes(rows), b.sizes(columns)));
  return {reshape(result, shape), batch + rows + columns};
}

/// Replaces an ellipsis by `filling`.
Labels parse_labels(Labels text, std::string_view filling) {
  const std::size_t at = text.find(ellipsis);
  if (at != Labels::npos) text.erase(at, ellipsis.size());
  if (!std::ranges::all_of(text, [](unsigned char c) { return std::isalpha(c) != 0; })) {
    fail("{} is not a list of labels", quote(text));
  }
  return at == Labels::npos ? text : text.insert(at, filling);
}

Operand parse_operand(const Term& x, const Labels& text) {
  const int64_t hidden = std::max<int64_t>(x.rank() - std::ssize(parse_labels(text, "")), 0);
  const Labels labels = parse_labels(text, unnamed.substr(max_rank - hidden));
  if (std::ssize(labels) != x.rank()) fail("{} does not label {}", quote(text), x.type().str());
  return {x, labels};
}

/// Without an arrow, the result has the unnamed axes and then the letters that occur once, sorted.
Labels result_labels(const std::optional<Labels>& given, const Labels& all) {
  const Labels hidden = those(Labels(unnamed), all);
  Labels letters = without(all, hidden);
  std::erase_if(letters, [&](char label) { return std::ranges::count(all, label) > 1; });
  std::ranges::sort(letters);
  Labels result = given ? parse_labels(*given, hidden) : hidden + letters;
  for (const char label : result) {
    if (std::ranges::count(result, label) > 1 || all.find(label) == Labels::npos) {
      fail("the result cannot have the label {}", label);
    }
  }
  return result;
}

Term einsum(Call& node) {
  std::string equation(node.text("equation"));
  std::erase(equation, ' ');
  std::optional<Labels> given;
  if (const std::size_t arrow = equation.find("->"); arrow != Labels::npos) {
    given = equation.substr(arrow + 2);
    equation.resize(arrow);
  }
  const Terms inputs = node.inputs();
  if (std::ranges::count(equation, ',') + 1 != std::ssize(inputs)) {
    fail("the equation does not have {} operands", inputs.size());
  }
  std::vector<Operand> operands;
  Labels all;
  for (const Term& input : inputs) {
    const Labels text = equation.substr(0, equation.find(','));
    equation.erase(0, text.size() + 1);
    const Operand operand = parse_operand(input, text);
    all += operand.labels;
    operands.push_back(take_diagonals(node, operand));
  }
  const Labels result = result_labels(given, all);
  Operand so_far = operands[0];
  for (std::size_t i = 1; i < operands.size(); ++i) {
    Labels needed = result;
    for (std::size_t later = i + 1; later < operands.size(); ++later) {
      needed += operands[later].labels;
    }
    so_far = contract(so_far, operands[i], needed);
  }
  return so_far.summed_over(without(so_far.labels, result)).arranged(result);
}

}  // namespace

void add_einsum_lifters(Lifters& lifters) { lifters.add("Einsum", einsum); }

}  // namespace tenon::onnx
