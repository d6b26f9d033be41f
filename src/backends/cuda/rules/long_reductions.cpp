// A block computes whole results, so a long reduction to a few results would leave most of the GPU
// idle. It becomes two kernels: one reduces equal parts, and the other reduces their results. The
// shapes alone fix the parts, so every run gives the same bits.
#include <algorithm>

#include "backends/cuda/rules/rules.h"

namespace tenon {
namespace {

/// Two for each multiprocessor of a large GPU keep its memory busy.
constexpr double enough_blocks = 256;
/// Several waves of them, so that the last one, which is partly empty, matters little.
constexpr double most_blocks = 1024;
/// One block reads this many elements in about the time that another launch takes.
constexpr int64_t least_elements_to_split = 64 << 10;
constexpr double least_elements_of_a_part = 16 << 10;
/// In a sum down columns, a block takes a cache line of them.
constexpr double columns_of_a_block = 32;

/// The operand as [outer, terms, inner].
struct Extents {
  Size outer;
  Size terms;
  Size inner;

  int64_t columns() const {
    return static_cast<int64_t>(std::clamp(inner.typical(), 1.0, columns_of_a_block));
  }
  double blocks() const { return (outer * inner).typical() / static_cast<double>(columns()); }
};

/// Nothing unless the reduced axes are neighbours.
std::optional<Extents> extents_of(const Node& reduction) {
  const Shape& shape = reduction.input()->shape();
  const Ints axes = reduction.attributes.integers("axes");
  if (axes.empty()) return std::nullopt;
  const Size terms = product(part(shape, axes.front(), axes.back() + 1));
  if (terms != product(permuted(shape, axes))) return std::nullopt;
  return Extents{product(part(shape, 0, axes.front())), terms,
                 product(part(shape, axes.back() + 1))};
}

bool is_worth_splitting(const Match& m) {
  const Node& reduction = m.root_node();
  const std::optional<Extents> extents = extents_of(reduction);
  if (!extents || extents->blocks() < 1 || extents->blocks() >= enough_blocks) return false;
  if (reduction.is("ReduceMean") && !is_float(m.root().dtype())) return false;
  if (known_at_most(extents->terms * extents->columns(), least_elements_to_split)) return false;
  // An unknown length may be short. A second launch costs little then, but breaking up the one
  // kernel of a softmax or a norm, which reads its operand again, would cost more.
  return extents->terms.is_constant() ||
         (m.root().type().count().is_constant() && reduction.input()->uses().size() == 1);
}

int64_t part_count(const Extents& extents) {
  const double most = most_blocks / extents.blocks();
  if (!extents.terms.is_constant()) return static_cast<int64_t>(most);
  const double elements = (extents.terms * extents.columns()).typical();
  const auto wanted = static_cast<int64_t>(std::min(most, elements / least_elements_of_a_part));
  // With no terms left over, the operand is read in one place, where it can be computed too.
  for (int64_t parts = wanted; 2 * parts > wanted; --parts) {
    if (extents.terms.constant() % parts == 0) return parts;
  }
  return wanted;
}

/// The terms that the parts leave over are folded in by the second kernel.
Term reduce_in_parts(std::string_view reduction, std::string_view combine, const Term& x,
                     const Extents& extents) {
  const auto& [outer, terms, inner] = extents;
  const int64_t parts = part_count(extents);
  const Size each = floor_div(terms, parts);
  const Term lines = reshape(x, {outer, terms, inner});
  const Term divided = reshape(slice(lines, 1, 0, parts * each), {outer, parts, each, inner});
  const Term partial = call("Stored", reduce(reduction, divided, {2}));
  const Term most = reduce(reduction, reshape(partial, {outer, parts, inner}), {1});
  const Size rest = min(terms - parts * each, parts - 1);
  if (rest == 0) return most;
  return call(combine, {most, reduce(reduction, slice(lines, 1, parts * each, rest), {1})});
}

Rule split(const std::string& name, const std::string& combine) {
  return Rule(op(name)).when(is_worth_splitting).replace([=](const Match& m) {
    const Extents extents = extents_of(m.root_node()).value();
    const DType dtype = m.root().dtype();
    const DType working = dtype == DType::Bool ? DType::U8 : arithmetic_type(dtype);
    const bool is_mean = name == "ReduceMean";
    const Term total = reduce_in_parts(is_mean ? "ReduceSum" : name, combine,
                                       cast(m.operands()[0], working), extents);
    const Term result = is_mean ? total / total.scalar(extents.terms) : total;
    return reshape(cast(result, dtype), m.root().shape());
  });
}

}  // namespace

void add_long_reduction_rules(RuleSet& rules) {
  for (const auto& [name, combine] : {std::pair{"ReduceSum", "Add"},
                                      {"ReduceMean", "Add"},
                                      {"ReduceProd", "Mul"},
                                      {"ReduceMin", "Min"},
                                      {"ReduceMax", "Max"}}) {
    rules.add(Phase::Tune, "split_reduction", std::bind_front(split, name, combine));
  }
}

}  // namespace tenon
