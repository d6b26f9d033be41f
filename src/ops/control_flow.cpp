#include "ops/control_flow.h"

#include <algorithm>

#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {
namespace {

/// The types of an If's results, with `late` supplying each size that only a branch knows.
std::vector<Type> join_branches(const Region& then, const Region& otherwise, const Size& condition,
                                const std::function<Size()>& late) {
  if (then.results().size() != otherwise.results().size()) {
    fail("the branches have {} and {} results", then.results().size(), otherwise.results().size());
  }
  std::set<std::string> inner = symbols_bound_in(then);
  inner.merge(symbols_bound_in(otherwise));
  const auto is_late = [&](const Size& size) {
    std::set<std::string> names;
    collect_symbols(size, names);
    return std::ranges::any_of(names,
                               [&](const std::string& name) { return inner.contains(name); });
  };

  std::vector<Type> types;
  for (std::size_t i = 0; i < then.results().size(); ++i) {
    const Type& yes = then.results()[i]->type;
    const Type& no = otherwise.results()[i]->type;
    if (yes.dtype != no.dtype || yes.rank() != no.rank()) {
      fail("the branches give {} and {} as result {}", yes.str(), no.str(), i);
    }
    Type& type = types.emplace_back(yes);
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      const Size& a = yes.shape[axis];
      const Size& b = no.shape[axis];
      type.shape[axis] = is_late(a) || is_late(b) ? late() : if_zero(condition, b, a);
    }
  }
  return types;
}

void infer_if(Inference& in) {
  const Region& then = in.node.region(0);
  const Region& otherwise = in.node.region(1);
  if (!then.parameters().empty() || !otherwise.parameters().empty()) fail("a branch has no inputs");
  if (in.node.binds().size() != late_dimension_count(then, otherwise)) {
    fail("must bind {} symbols", late_dimension_count(then, otherwise));
  }
  auto symbol = in.node.binds().begin();
  in.results =
      join_branches(then, otherwise, in.attributes.size("condition"), [&] { return *symbol++; });
}

void check_carried(const Node& loop, const Type& first, const Type& parameter, const Type& next) {
  const auto at_iteration = [&](const Size& size, const Size& iteration) {
    return substitute(size, [&](const Atom& atom) {
      return atom.name == counter_of(loop).str() ? std::optional(iteration) : std::nullopt;
    });
  };
  bool fits = first.dtype == parameter.dtype && next.dtype == parameter.dtype &&
              first.rank() == parameter.rank() && next.rank() == parameter.rank();
  for (int64_t axis = 0; fits && axis < parameter.rank(); ++axis) {
    const Size& size = parameter.shape[axis];
    fits = std::ranges::count(loop.binds().subspan(1), size) != 0 ||
           (first.shape[axis] == at_iteration(size, 0) &&
            next.shape[axis] == at_iteration(size, counter_of(loop) + 1));
  }
  if (!fits) fail("a carried value starts as {} and goes on as {}", first.str(), next.str());
}

void infer_loop(Inference& in) {
  const Region& body = in.node.region();
  const std::vector<Value*> parameters = body.parameters();
  if (in.node.binds().empty()) fail("must bind a counter");
  if (parameters.size() != in.node.inputs().size() || parameters.size() != body.results().size()) {
    fail("the body needs one parameter and one result for each input");
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    check_carried(in.node, in.type(i), parameters[i]->type, body.results()[i]->type);
    in.results.push_back(parameters[i]->type);
  }
}

}  // namespace

std::size_t late_dimension_count(const Region& then, const Region& otherwise) {
  std::size_t count = 0;
  join_branches(then, otherwise, 0, [&] { return Size(static_cast<int64_t>(++count)); });
  return count;
}

void define_control_flow(Registry& ops) {
  ops.op("If")
      .attribute("condition", AttributeKind::Int)
      .attribute("binds", Shape())
      .regions(2)
      .form(Form::If)
      .infer(infer_if);

  // What a Loop collects into. Each is overwritten, so, like a random value, it is never folded
  // into a constant or merged with another.
  ops.op("Zeros")
      .attribute("dtype", AttributeKind::DType)
      .attribute("shape", AttributeKind::Ints)
      .random()
      .infer([](Inference& in) {
        in.result(in.attributes.dtype("dtype"), in.attributes.sizes("shape"));
      })
      .element([](const Element& e) { return Expr::number(e.result().dtype, 0); });

  ops.op("Loop")
      .input("initial", any_type)
      .variadic(0)
      .attribute("trips", AttributeKind::Int)
      .attribute("proceed", Size(1))
      .attribute("binds", AttributeKind::Ints)
      .regions(1)
      .form(Form::Loop)
      .infer(infer_loop);
}

}  // namespace tenon
