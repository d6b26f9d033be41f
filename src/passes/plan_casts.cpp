// A chain is planned as a whole and then edited, because the best first step depends on the rest:
// in f16 -> f32 -> f64 -> f16 the target may lack every shortcut but the longest.
#include "passes/plan_casts.h"

#include <algorithm>

#include "ir/editing.h"
#include "passes/passes.h"
#include "tenon/ops/term.h"

namespace tenon {
namespace {

/// Far above what models have. It bounds the search, which is cubic.
constexpr std::size_t max_chain = 32;

/// The numbers that a type holds, or that a value is known to be among.
struct Numbers {
  int digits;    ///< significant bits
  int exponent;  ///< every finite magnitude is at most 2 to this power
  bool is_signed;
  bool is_integral;  ///< no fraction, infinity, NaN or -0

  /// Among these types, more exponent also means smaller subnormals.
  bool fit_in(const Numbers& other) const {
    return digits <= other.digits && exponent <= other.exponent &&
           (!is_signed || other.is_signed) && (is_integral || !other.is_integral);
  }
};

/// Nothing for a type whose casts are left alone.
std::optional<Numbers> numbers_of(DType dtype) {
  const auto whole = [&](bool is_signed) {
    const int digits = static_cast<int>(8 * bytes_of(dtype)) - (is_signed ? 1 : 0);
    return Numbers{digits, digits, is_signed, true};
  };
  using enum DType;
  switch (dtype) {
    case Bool: return Numbers{1, 1, false, true};
    case F16: return Numbers{11, 16, true, false};
    case BF16: return Numbers{8, 128, true, false};
    case F32: return Numbers{24, 128, true, false};
    case F64: return Numbers{53, 1024, true, false};
    case I8:
    case I16:
    case I32:
    case I64: return whole(true);
    case U8:
    case U16:
    case U32:
    case U64: return whole(false);
    default: return std::nullopt;
  }
}

bool is_link(const Node* node) {
  return node != nullptr && node->op().role == Role::Cast && numbers_of(node->input()->dtype()) &&
         numbers_of(node->output()->dtype());
}

/// Whether the node's chain goes on, and nothing else sees its result.
bool is_inner_link(const Node* node) {
  if (!is_link(node) || node->output()->uses().size() != 1) return false;
  const Node* user = node->output()->uses()[0].user;
  return is_link(user) && user->parent() == node->parent();
}

/// The types along one chain, the source's first.
class Chain {
 public:
  Chain(std::vector<DType> types, Roundings roundings)
      : types_(std::move(types)), roundings_(roundings) {
    std::vector<Numbers> known;
    for (const DType dtype : types_) {
      const Numbers numbers = numbers_of(dtype).value_or(Numbers());
      is_exact_.push_back(
          std::ranges::any_of(known, [&](const Numbers& held) { return held.fit_in(numbers); }));
      if (!is_exact_.back()) known.clear();
      known.push_back(numbers);
    }
  }

  /// The types to cast to, in order.
  std::vector<DType> cheapest_path(const Target& target) const {
    std::vector<std::vector<DType>> best(types_.size());
    for (std::size_t to = 1; to < types_.size(); ++to) {
      best[to] = concatenated(best[to - 1], {types_[to]});
      for (std::size_t from = 0; from < to; ++from) {
        const bool is_free = types_[from] == types_[to];
        if ((!is_free && !target.has_cast(types_[from], types_[to])) ||
            best[from].size() + (is_free ? 0 : 1) >= best[to].size() || !can_skip(from, to)) {
          continue;
        }
        best[to] = is_free ? best[from] : concatenated(best[from], {types_[to]});
      }
    }
    return best.back();
  }

 private:
  /// Whether one cast gives what the casts between these two positions give.
  bool can_skip(std::size_t from, std::size_t to) const {
    bool keeps_value = true;
    bool keeps_low_bits = integers.contains(types_[from]) && integers.contains(types_[to]);
    for (std::size_t i = from + 1; i < to; ++i) {
      const bool only_rounds = is_float(types_[i - 1]) && is_float(types_[i]);
      keeps_value = keeps_value && (is_exact_[i] || (only_rounds && roundings_ == Roundings::Drop));
      keeps_low_bits = keeps_low_bits && integers.contains(types_[i]) &&
                       bytes_of(types_[i]) >= bytes_of(types_[to]);
    }
    // Out of an integer type's range, a float saturates and an integer wraps.
    const bool overflows_alike = is_exact_[to] || !integers.contains(types_[to]) ||
                                 is_float(types_[from]) == is_float(types_[to - 1]);
    return keeps_low_bits || (keeps_value && overflows_alike);
  }

  std::vector<DType> types_;
  Roundings roundings_;
  std::vector<bool> is_exact_;  // whether the cast to each position changes no value
};

void shorten(IrGraph& graph, Node& last, const Target& target, Roundings roundings) {
  std::vector<Node*> links{&last};
  while (links.size() < max_chain && is_inner_link(links.back()->input()->producer())) {
    links.push_back(links.back()->input()->producer());
  }
  std::ranges::reverse(links);
  Value* value = links[0]->input();
  std::vector<DType> types{value->dtype()};
  std::vector<Origin> origins;
  for (const Node* link : links) {
    types.push_back(link->output()->dtype());
    origins = concatenated(std::move(origins), link->origins);
  }
  const std::vector<DType> path = Chain(std::move(types), roundings).cheapest_path(target);
  if (path.size() == links.size()) return;

  Builder builder(graph, last, std::move(origins));
  for (const DType dtype : path) value = cast({builder, value}, dtype);
  last.output()->replace_uses_with(value);
  erase_if_dead(last);
}

}  // namespace

void plan_casts(IrGraph& graph, const Target& target, Roundings roundings) {
  // A dangling Cast would count as another user, and end a chain early.
  remove_dead_code(graph);
  std::vector<Node*> ends = all_nodes(graph.body());
  std::erase_if(ends, [](const Node* node) { return !is_link(node) || is_inner_link(node); });
  // From the back, so that an edit erases no end that is still to come.
  for (auto last = ends.rbegin(); last != ends.rend(); ++last) {
    shorten(graph, **last, target, roundings);
  }
}

}  // namespace tenon
