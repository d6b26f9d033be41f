#include "ops/loop_builder.h"

#include <algorithm>

#include "support/error.h"

namespace tenon {

LoopBuilder::LoopBuilder(Builder& builder, Size trips, Terms initial)
    : builder_(builder),
      trips_(std::move(trips)),
      initial_(std::move(initial)),
      binds_{new_symbol("iteration")} {
  for (const Term& value : initial_) types_.push_back(value.type());
}

std::optional<Terms> LoopBuilder::try_run(const TentativeBody& body) {
  while (true) {
    auto region = std::make_unique<Region>(&builder_.region());
    Builder inner(builder_.graph(), region->yield(), builder_.origins());
    for (const Type& type : types_) region->add_parameter(type);
    std::optional<Iteration> built = body(inner, binds_[0], terms_of(inner, region->parameters()));
    if (!built) return std::nullopt;
    Iteration& iteration = *built;
    if (generalise(iteration.carried)) continue;

    const std::set<std::string> changing = changing_symbols(*region);
    const bool runs_to_the_end = iteration.proceed == 1 && trips_ != INT64_MAX;
    for (const Term& item : iteration.collected) {
      iteration.carried.push_back(collect(item, changing, runs_to_the_end));
    }
    set_results(*region, iteration.carried);
    auto loop = std::make_unique<Node>(
        builder_.graph().ops().at("Loop"), std::vector<Value*>(initial_.begin(), initial_.end()),
        Attributes{{"trips", trips_}, {"proceed", iteration.proceed}, {"binds", binds_}});
    loop->add_region(std::move(region));
    return terms_of(builder_, builder_.insert(std::move(loop)).outputs());
  }
}

Size LoopBuilder::new_symbol(std::string_view hint) const {
  return builder_.graph().new_symbol(hint, {0, INT64_MAX});
}

bool LoopBuilder::generalise(const Terms& next) {
  const std::size_t before = binds_.size();
  for (std::size_t i = 0; i < next.size(); ++i) {
    if (next[i].dtype() != types_[i].dtype || next[i].rank() != types_[i].rank()) {
      fail("a carried value starts as {} and goes on as {}", types_[i].str(), next[i].type().str());
    }
    for (int64_t axis = 0; axis < next[i].rank(); ++axis) {
      Size& size = types_[i].shape[axis];
      if (size == next[i].size(axis) || std::ranges::count(binds_, size) != 0) continue;
      size = binds_.emplace_back(new_symbol("carried"));
    }
  }
  return binds_.size() != before;
}

std::set<std::string> LoopBuilder::changing_symbols(const Region& body) const {
  std::set<std::string> names = symbols_bound_in(body);
  for (const Size& symbol : binds_) collect_symbols(symbol, names);
  return names;
}

Term LoopBuilder::collect(const Term& item, const std::set<std::string>& changing,
                          bool runs_to_the_end) {
  Builder& inner = item.builder();
  const Size counter = binds_[0];
  Shape first_shape = item.shape();
  Shape shape = item.shape();
  for (int64_t axis = 0; axis < item.rank(); ++axis) {
    std::set<std::string> names;
    collect_symbols(shape[axis], names);
    if (std::ranges::none_of(names, [&](const auto& name) { return changing.contains(name); }))
      continue;
    first_shape[axis] = 0;
    shape[axis] = binds_.emplace_back(new_symbol("collected"));
    inner.require({either(equals(counter, 0), equals(shape[axis], item.size(axis))),
                   Message("a scan output changes its shape to {}", item.type())});
  }
  const bool preallocated = runs_to_the_end && shape == item.shape();
  first_shape.insert(first_shape.begin(), preallocated ? trips_ : 0);
  initial_.emplace_back(
      builder_, builder_.add("Zeros", {}, {{"dtype", item.dtype()}, {"shape", first_shape}}));
  const Term stack = item.term(inner.region().add_parameter(
      {item.dtype(), concatenated({preallocated ? trips_ : counter}, shape)}));
  if (preallocated) {
    return call("ScatterND", {stack, item.term(inner.sizes(DType::I64, {1}, {counter})), item});
  }
  return concat({reshape(stack, concatenated({counter}, item.shape())), unsqueeze(item, {0})}, 0);
}

}  // namespace tenon
