#include "ops/collectives.h"

#include <cmath>

#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {
namespace {

/// A string's number means nothing to another rank.
constexpr DTypeSet sendable = numeric | boolean | narrow_types;

void check_reduction(const Inference& in) {
  static const std::set<std::string> known{"sum", "max", "min", "prod"};
  const std::string& reduction = in.attributes.text("op");
  if (!known.contains(reduction)) fail("unknown reduction {}", reduction);
  if (half_floats.contains(in.dtype())) fail("MPI cannot reduce {}", in.type().str());
}

void infer_all_reduce(Inference& in) {
  check_reduction(in);
  in.results.push_back(in.type());
}

/// The result has a new first axis, with a place for each rank.
void infer_all_gather(Inference& in) {
  in.result(in.dtype(), concatenated({in.attributes.size("ranks")}, in.shape()));
}

/// The operand's first axis has a place for each rank, and the result lacks it.
void infer_reduce_scatter(Inference& in) {
  check_reduction(in);
  if (in.shape().empty() || in.shape()[0] != in.attributes.size("ranks")) {
    fail("{} does not have one part for each rank", in.type().str());
  }
  in.result(in.dtype(), part(in.shape(), 1));
}

void infer_broadcast(Inference& in) {
  const int64_t root = in.attributes.integer("root");
  if (root < 0 || root > INT32_MAX) fail("the root {} is not a rank", root);
  in.results.push_back(in.type());
}

void infer_gather_rows(Inference& in) {
  if (in.shape().empty()) fail("{} has no rows", in.type().str());
  in.result(in.dtype(), concatenated(in.shape(1), part(in.shape(), 1)));
}

/// Adding -0 changes no number, not even the sign of a zero.
Expr gather_rows_element(const Element& e) {
  const auto outer_rank = std::ssize(e.shape(1));
  const Expr row = e.checked(e.read(1, part(e.index, 0, outer_rank)), e.attributes().size("rows")) -
                   Expr(e.attributes().size("first"));
  const Expr is_own = less_equal(Expr(Size(0)), row) & less(row, Expr(e.shape()[0]));
  const Expr element = e.load(0, concatenated({row}, as_exprs(part(e.index, outer_rank))), is_own);
  return select(is_own, element, Expr::number(e.result().dtype, -0.0));
}

/// Calls `exchange` on `x` in a type that MPI reduces correctly. It has no 16-bit floats, and MPICH
/// 4.0 compares unsigned integers as if they had a sign, so their top bit is flipped meanwhile.
template <class Exchange>
Term reduced(const Term& x, std::string_view reduction, Exchange exchange) {
  using enum DType;
  static const std::map<DType, DType> signed_types{{U8, I8}, {U16, I16}, {U32, I32}, {U64, I64}};
  const auto with_sign = signed_types.find(x.dtype());
  if (with_sign == signed_types.end() || (reduction != "max" && reduction != "min")) {
    return cast(exchange(cast(x, arithmetic_type(x.dtype()))), x.dtype());
  }
  const auto flipped = [](const Term& y) {
    return call("BitwiseXor", {y, y.scalar(-std::ldexp(1.0, bits_of(y.dtype()) - 1))});
  };
  return cast(flipped(exchange(flipped(cast(x, with_sign->second)))), x.dtype());
}

}  // namespace

Term all_reduce(const Term& x, std::string_view reduction) {
  return reduced(x, reduction, [&](const Term& operand) {
    return call("AllReduce", {operand}, {{"op", std::string(reduction)}});
  });
}

Term all_gather(const Term& x, int64_t axis, const Size& ranks) {
  axis = normal_axis(axis, x.rank());
  Shape shape = x.shape();
  shape[axis] *= ranks;
  return reshape(move_axis(call("AllGather", {x}, {{"ranks", ranks}}), 0, axis), shape);
}

Term reduce_scatter(const Term& x, int64_t axis, const Size& ranks, std::string_view reduction) {
  axis = normal_axis(axis, x.rank());
  x.builder().require(
      {equals(floor_mod(x.size(axis), ranks), 0),
       Message("axis {} of {} does not divide among {} ranks", Size(axis), x.type(), ranks)});
  Shape shape = x.shape();
  shape[axis] = floor_div(shape[axis], ranks);
  shape.insert(shape.begin() + axis, ranks);
  return reduced(move_axis(reshape(x, shape), axis, 0), reduction, [&](const Term& parts) {
    return call("ReduceScatter", {parts}, {{"op", std::string(reduction)}, {"ranks", ranks}});
  });
}

Term broadcast_from(const Term& x, int64_t root) {
  return call("Broadcast", {x}, {{"root", Size(root)}});
}

Term gather_rows(const Term& own_rows, const Term& indices, int64_t first, int64_t rows) {
  return call("GatherRows", {own_rows, indices}, {{"first", Size(first)}, {"rows", Size(rows)}});
}

void define_collectives(Registry& ops) {
  using Kind = AttributeKind;
  // The `bind_collectives` stage sets `binding`.
  const auto collective = [&](const char* name, DTypeSet types) {
    return ops.op(name).input("X", types).attribute("binding", Size(0)).form(Form::Collective);
  };
  collective("AllReduce", numeric).attribute("op", std::string("sum")).infer(infer_all_reduce);
  collective("AllGather", sendable).attribute("ranks", Kind::Int).infer(infer_all_gather);
  collective("ReduceScatter", numeric)
      .attribute("op", std::string("sum"))
      .attribute("ranks", Kind::Int)
      .infer(infer_reduce_scatter);
  collective("Broadcast", sendable).attribute("root", Size(0)).infer(infer_broadcast);

  // Only a run knows it, so it is never folded.
  ops.op("RankCount").random().host("rank_count").infer([](Inference& in) {
    in.result(DType::I64, {});
  });

  // One rank's share of a Gather from a table of `rows` rows, of which it has some from `first` on.
  // The sum over the ranks is the whole.
  ops.op("GatherRows")
      .input("data", numeric)
      .input("indices", index_types)
      .attribute("first", Kind::Int)
      .attribute("rows", Kind::Int)
      .infer(infer_gather_rows)
      .element(gather_rows_element);
}

}  // namespace tenon
