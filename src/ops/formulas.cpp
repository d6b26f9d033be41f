#include "ops/formulas.h"

#include "support/error.h"

namespace tenon {

Terms terms_of(Builder& builder, const std::vector<Value*>& values) {
  Terms terms;
  for (Value* value : values) terms.emplace_back(builder, value);
  return terms;
}

void set_results(Region& region, const Terms& results) {
  region.yield().set_inputs(std::vector<Value*>(results.begin(), results.end()));
}

void require_rank(const Term& x, int64_t rank) {
  if (x.rank() != rank) fail("{} should have rank {}", x.type().str(), rank);
}

Term fold(std::string_view op, const Terms& terms) {
  Term result = terms.at(0);
  for (std::size_t i = 1; i < terms.size(); ++i) result = call(op, {result, terms[i]});
  return result;
}

Term along(const Term& list, int64_t axis, int64_t rank) {
  Shape shape(rank - normal_axis(axis, rank), 1);
  shape[0] = list.type().count();
  return reshape(list, shape);
}

Term item(const Term& x, const Size& position, int64_t axis) {
  return squeeze(slice(x, axis, position, 1), {axis});
}

Term stack(const Terms& terms, int64_t axis) {
  Terms slabs;
  slabs.reserve(terms.size());
  for (const Term& term : terms) slabs.push_back(unsqueeze(term, {axis}));
  return concat(slabs, axis);
}

Term gather(const Term& x, const Term& indices, int64_t axis) {
  return call("Gather", {x, indices}, {{"axis", Size(normal_axis(axis, x.rank()))}});
}

Term gather_elements(const Term& x, const Term& indices, int64_t axis) {
  return call("GatherElements", {x, indices}, {{"axis", Size(normal_axis(axis, x.rank()))}});
}

Term scatter(const Term& data, const Term& indices, const Term& updates, int64_t axis,
             std::string reduction) {
  return call(
      "ScatterElements", {data, indices, updates},
      {{"axis", Size(normal_axis(axis, data.rank()))}, {"reduction", std::move(reduction)}});
}

Term running_total(const Term& list) {
  return flat(
      call("Cumulate", {reshape(list, {1, list.size(0), 1})}, {{"combine", std::string("sum")}}));
}

Size read_size(const Term& x, std::string_view name) {
  Size symbol = x.builder().graph().new_symbol(name);
  x.builder().node("ReadSizes", {x}, {{"binds", Shape{symbol}}});
  return symbol;
}

Term repeat_each(const Term& x, int64_t axis, const Size& times) {
  if (times == 1) return x;
  Shape repeated = x.shape();
  repeated.insert(repeated.begin() + axis + 1, times);
  Shape merged = x.shape();
  merged[axis] *= times;
  return reshape(expand(unsqueeze(x, {axis + 1}), repeated), merged);
}

Term pad_axis(const Term& x, int64_t axis, const Size& before, const Size& after) {
  if (before == 0 && after == 0) return x;
  const auto on_axis = [&](const Size& amount) {
    Shape amounts(x.rank(), 0);
    amounts[normal_axis(axis, x.rank())] = amount;
    return amounts;
  };
  return call("Pad", {x, x.scalar(0)}, {{"before", on_axis(before)}, {"after", on_axis(after)}});
}

}  // namespace tenon
