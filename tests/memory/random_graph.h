// Seeded random graphs of views, writers, copies, host kernels, regions, state and aliases. Every
// value is an f32 matrix of small whole numbers, so results are exact, and shapes are few, so
// kernels repeat.
#pragma once

#include <algorithm>
#include <random>
#include <utility>

#include "ops/control_flow.h"
#include "ops/loop_builder.h"
#include "tenon/ops/term.h"

namespace tenon::testing {

/// The inputs are the matrices a, b and c, `past`, which may grow, and two small integers.
class RandomGraph {
 public:
  RandomGraph(const Registry& ops, unsigned seed) : graph_(ops), generator_(seed) {}

  IrGraph build() && {
    Builder builder(graph_);
    builder_ = &builder;
    const Size rows = chance(3) ? graph_.new_symbol("n", {2, 64}) : 4;
    for (const char* name : {"a", "b", "c"}) {
      pool_.push_back(graph_.add_input(name, {DType::F32, {name[0] == 'c' ? 4 : rows, 4}}));
      graph_.inputs.back().donated = chance(3);
    }
    growing_axis_ = below(2);
    Shape past_shape{4, 4};
    past_shape[growing_axis_] = graph_.new_symbol("p", {1, 1024});
    past_ = graph_.add_input("past", {DType::F32, past_shape});
    for (const char* name : {"bit", "other_bit"}) {
      bits_.push_back(graph_.add_input(name, {DType::I64, {1, 1}}));
    }

    if (chance(2)) pool_.push_back(past_);
    add_steps(below(6));
    Value* present = chance(2) ? grow_past() : nullptr;
    add_steps(1 + below(8));
    add_outputs(present);
    return std::move(graph_);
  }

 private:
  int below(std::size_t count) { return static_cast<int>(generator_() % count); }
  bool chance(int one_in) { return below(one_in) == 0; }

  /// Recent values are likelier, which makes chains.
  Term any_of(const std::vector<Value*>& values) {
    const std::size_t reach = chance(2) ? std::min<std::size_t>(values.size(), 3) : values.size();
    return {*builder_, values[values.size() - 1 - below(reach)]};
  }
  Term any() { return any_of(pool_); }

  Term constant(const Ints& shape) {
    const Tensor tensor(DType::F32, shape);
    std::ranges::generate(tensor.values<float>(), [&] { return below(7) - 3; });
    return {*builder_, builder_->constant(tensor)};
  }

  Term shaped(const Shape& shape) {
    std::vector<Value*> fitting;
    std::ranges::copy_if(pool_, std::back_inserter(fitting),
                         [&](const Value* value) { return value->shape() == shape; });
    if (!fitting.empty() && !chance(8)) return any_of(fitting);
    Term x = any();
    for (const int64_t axis : {0, 1}) {
      if (x.size(axis) == shape[axis]) continue;
      x = slice(x, axis, 0, known_at_most(shape[axis], x.size(axis)) ? shape[axis] : 1);
    }
    return chance(2) ? expand(x, shape) : -expand(x, shape);
  }

  /// 0 or 1, known only at run time.
  Size read_bit() {
    Size bit = graph_.new_symbol("bit", {0, 1});
    builder_->node("ReadSizes", {bits_[below(2)]}, {{"binds", Shape{bit}}});
    return bit;
  }

  Term view(const Term& x) {
    const int64_t axis = chance(3) ? 1 : 0;
    const Size& size = x.size(axis);
    const bool is_long = known_at_most(2, size);
    switch (below(8)) {
      case 0: return transpose(x, {1, 0});
      case 1:
        return x.size(0) == 4 ? reshape(x, {2, 2 * x.size(1)}) : reshape(x, {x.size(1), x.size(0)});
      case 2: return slice(x, axis, size - 1, size, -1);
      case 3: return expand(slice(x, axis, 0, 1), x.shape());
      case 4:
        return is_long && chance(2) ? slice(x, axis, 0, read_bit() + 1)
                                    : slice(x, axis, size - 1, 1);
      case 5:
        return is_long ? slice(x, axis, counter_ && chance(2) ? min(*counter_, 1) : read_bit(),
                               size - 1)
                       : x;
      default: return is_long ? slice(x, axis, chance(2) ? 0 : size - 2, 2) : x;
    }
  }

  Term scatter(const Term& x) {
    Value* row =
        known_at_most(2, x.size(0)) ? bits_[below(2)] : builder_->sizes(DType::I64, {1, 1}, {0});
    return call("ScatterND", {x, x.term(row), shaped({1, x.size(1)})},
                {{"reduction", std::string(chance(2) ? "add" : "none")}});
  }

  Term join(const Term& x) {
    const int64_t axis = chance(4) ? 1 : 0;
    if (x.size(axis).is_constant() && x.size(axis).constant() > 4) return scatter(x);
    std::vector<Term> parts{x};
    for (int count = 1 + below(2); count > 0; --count) {
      Shape shape = x.shape();
      if (chance(2)) shape[axis] = 1;
      parts.insert(chance(4) ? parts.begin() : parts.end(), shaped(shape));
    }
    return concat(parts, axis);
  }

  Term rotate_columns(const Term& x) {
    if (x.size(1) != 4) return -x;
    const Tensor rotation(DType::F32, {4, 4});
    for (int i = 0; i < 16; ++i) rotation.values<float>()[i] = (i / 4 + 1) % 4 == i % 4 ? 1 : 0;
    return matmul(x, x.term(builder_->constant(rotation)));
  }

  Term sum_on_host(const Term& x) {
    const Term columns = reshape(x, {1, x.size(0), x.size(1)});
    return reshape(call("Cumulate", {columns}, {{"combine", std::string("sum")}}), x.shape());
  }

  /// A window: it loses a row at one end, and gains one at the bottom.
  Term shifted(const Term& x) {
    if (!known_at_most(2, x.size(0))) return x;
    const Term kept = slice(x, 0, below(2), x.size(0) - 1);
    return concat({kept, shaped({1, x.size(1)})}, 0);
  }

  /// Something of the shape of `x`, which is often `x` changed.
  Term successor(const Term& x) {
    switch (below(6)) {
      case 0: return x + shaped(x.shape());
      case 1: return scatter(x);
      case 2: return chance(2) ? x : scatter(x);
      case 3: return shifted(x);
      default: return shaped(x.shape());
    }
  }

  void add_steps(int count) {
    for (; count > 0; --count) {
      const int kind = below(depth_ < 2 ? 16 : 13);
      const Term x = any();
      if (kind < 3) pool_.push_back(view(x));
      if (kind >= 3 && kind < 6) pool_.push_back(scatter(x));
      if (kind == 6 || kind == 7) pool_.push_back(x + shaped(x.shape()));
      if (kind == 8 || kind == 9) pool_.push_back(join(x));
      if (kind == 10) pool_.push_back(call("TensorMove", {x}, {{"pinned", Size(below(2))}}));
      if (kind == 11) pool_.push_back(chance(2) ? -x : rotate_columns(x));
      if (kind == 12) pool_.push_back(chance(2) ? -x : constant({4, 4}));
      if (kind < 13 && chance(8)) pool_.push_back(sum_on_host(any()));
      if (kind == 13 || kind == 14) add_branches(x, any());
      if (kind == 15) add_loop();
    }
  }

  /// Runs `fill` with new nodes going to `inner`, and forgets their values afterwards.
  template <class Fill>
  auto inside(Builder& inner, const Fill& fill) {
    Builder* outer = std::exchange(builder_, &inner);
    const std::size_t visible = pool_.size();
    ++depth_;
    auto result = fill();
    --depth_;
    pool_.resize(visible);
    builder_ = outer;
    return result;
  }

  std::vector<Value*> branch(const std::function<std::vector<Value*>()>& results) {
    const Size condition = read_bit();
    auto node = std::make_unique<Node>(graph_.ops().at("If"), std::span<Value*>());
    for (int side = 0; side < 2; ++side) {
      Region& region = node->add_region(std::make_unique<Region>(&builder_->region()));
      Builder inner(graph_, region.yield());
      region.yield().set_inputs(inside(inner, results));
    }
    Shape binds(late_dimension_count(node->region(0), node->region(1)));
    for (Size& symbol : binds) symbol = graph_.new_symbol("chosen", {1, INT32_MAX});
    node->attributes = {{"condition", condition}, {"binds", binds}};
    return builder_->insert(std::move(node)).outputs();
  }

  void add_branches(Value* x, Value* y) {
    const std::vector<Value*> models = chance(2) ? std::vector{x} : std::vector{x, y};
    const std::vector<Value*> results = branch([&] {
      add_steps(below(3));
      std::vector<Value*> values;
      values.reserve(models.size());
      for (Value* model : models) {
        const Term result = chance(8) ? any() : successor({*builder_, model});
        values.push_back(chance(6) ? view(result) : result);
      }
      return values;
    });
    pool_ = concatenated(std::move(pool_), results);
  }

  void add_loop() {
    std::vector<Term> initial;
    for (int count = 1 + below(3); count > 0; --count) initial.push_back(any());
    const Size trips = chance(2) ? Size(1 + below(3)) : 3 * read_bit();
    const unsigned seed = generator_();
    const auto body = [&](Builder& inner, const Size& counter, const std::vector<Term>& carried) {
      generator_.seed(seed);
      const std::optional<Size> outer = std::exchange(counter_, counter);
      Iteration next = inside(inner, [&] { return iteration(counter, carried); });
      counter_ = outer;
      return next;
    };
    for (const Term& result : LoopBuilder(*builder_, trips, initial).run(body)) {
      if (result.rank() == 2) pool_.push_back(result);
      if (result.rank() == 3) pool_.push_back(nonempty(reshape(result, {result.size(0), 4})));
    }
  }

  Term nonempty(const Term& x) {
    return known_at_most(1, x.size(0)) ? x : concat({x, shaped({1, x.size(1)})}, 0);
  }

  Iteration iteration(const Size& counter, const std::vector<Term>& carried) {
    pool_.insert(pool_.end(), carried.begin(), carried.end());
    add_steps(below(4));
    Iteration next;
    for (const Term& x : carried) {
      const int64_t axis = below(2);
      Shape line = x.shape();
      line[axis] = 1;
      next.carried.push_back(chance(4) ? concat({chance(4) ? successor(x) : x, shaped(line)}, axis)
                                       : successor(x));
    }
    if (chance(3)) next.collected.push_back(shaped({1, 4}));
    if (chance(4)) next.proceed = 1 - counter;
    return next;
  }

  Value* grow_past() {
    const auto append = [&](bool keeps) {
      Shape shape{4, 4};
      shape[growing_axis_] = chance(2) ? 1 : 2;
      const Term rows = shaped(shape);
      if (!keeps) return rows;
      const Term past(*builder_, past_);
      const Term kept =
          chance(6) ? slice(past, growing_axis_, 0,
                            rows.size(growing_axis_) == 1 ? 1 : past.size(growing_axis_) - 1)
                    : past;
      const Term present = concat({chance(8) ? -kept : kept, rows}, growing_axis_);
      return chance(6) ? scatter(present) : present;
    };
    Value* present = chance(3) ? branch([&] { return std::vector<Value*>{append(!chance(3))}; })[0]
                               : append(true).value();
    pool_.push_back(present);
    return present;
  }

  void add_output(Value* value, GraphOutput::Kind kind, int input) {
    graph_.add_output("y" + std::to_string(graph_.outputs.size()), value);
    graph_.outputs.back().kind = kind;
    graph_.outputs.back().input = input;
  }

  void add_outputs(Value* present) {
    using Kind = GraphOutput::Kind;
    add_output(pool_.back(), Kind::Returned, -1);
    for (int count = below(3); count > 0; --count) add_output(any(), Kind::Returned, -1);
    for (int input = 0; input < 3; ++input) {
      if (!chance(3)) continue;
      const Term x(*builder_, pool_[input]);
      const Kind kind = x.size(0).is_constant() && chance(2) ? Kind::State : Kind::Alias;
      add_output(successor(x), kind, input);
      graph_.inputs[input].donated = false;
    }
    if (present != nullptr) add_output(present, Kind::State, 3);
  }

  IrGraph graph_;
  std::mt19937 generator_;
  Builder* builder_ = nullptr;
  std::vector<Value*> pool_;  // the matrices that are visible, none of them empty
  std::vector<Value*> bits_;
  Value* past_ = nullptr;
  int64_t growing_axis_ = 0;
  std::optional<Size> counter_;  // of the innermost loop
  int depth_ = 0;
};

}  // namespace tenon::testing
