// The operators that do not suit a loop nest. Each is as small a core as its users allow, and its
// kernel in runtime/host/ relies on the shapes that are checked here.
#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {
namespace {

using Kind = AttributeKind;

constexpr DTypeSet f32{DType::F32};
constexpr DTypeSet f64{DType::F64};
constexpr DTypeSet i64{DType::I64};
constexpr DTypeSet sortable = f32 | f64 | i64 | DTypeSet{DType::U64};

/// The shape of an input that must have `rank`.
const Shape& ranked(Inference& in, std::size_t input, int64_t rank) {
  if (in.type(input).rank() != rank) fail("{} should have rank {}", in.type(input).str(), rank);
  return in.shape(input);
}

void require_size(Inference& in, std::size_t input, std::size_t axis, const Size& size) {
  in.require(equals(in.shape(input)[axis], size), "axis {} of {} should have the size {}",
             Size(static_cast<int64_t>(axis)), in.type(input), size);
}

void require_square_matrices(Inference& in) {
  if (in.type().rank() < 2) fail("{} holds no matrix", in.type().str());
  require_size(in, 0, in.shape().size() - 2, in.shape().back());
}

void define_searches(Registry& ops) {
  // For each row, the positions of its `count` best entries, best first. Ties keep their order.
  ops.op("TopPositions")
      .input("X", sortable)
      .attribute("count", Kind::Int)
      .attribute("largest", Kind::Int)
      .infer([](Inference& in) {
        const Shape& shape = ranked(in, 0, 2);
        const Size& count = in.attributes.size("count");
        in.require(at_most(count, shape[1]), "cannot take {} of {} elements", count, shape[1]);
        in.result(DType::I64, {shape[0], count});
      })
      .host("top_positions");

  // The stable order of a matrix's rows, compared as words are.
  ops.op("RowOrder")
      .input("X", sortable)
      .infer([](Inference& in) { in.result(DType::I64, {ranked(in, 0, 2)[0]}); })
      .host("row_order");

  // The positions of the first `count` entries that are true.
  ops.op("TruePositions")
      .input("X", boolean)
      .attribute("count", Kind::Int)
      .infer([](Inference& in) {
        ranked(in, 0, 1);
        in.result(DType::I64, {in.attributes.size("count")});
      })
      .host("true_positions");

  // Numbers the distinct values of a list from 0, as they arrive. No NaN equals another.
  ops.op("NumberDistinct")
      .input("X", f32)
      .infer([](Inference& in) { in.result(DType::I64, ranked(in, 0, 1)); })
      .host("number_distinct");

  // For each row of X, its position among the sorted rows of `keys`, or else their count.
  ops.op("FindRows")
      .input("X", sortable)
      .input("keys", "X")
      .infer([](Inference& in) {
        in.result(DType::I64, {ranked(in, 0, 2)[0]});
        require_size(in, 0, 1, ranked(in, 1, 2)[1]);
      })
      .host("find_rows");

  // Boxes are [batch, box, 4], as two opposite corners, and scores [batch, class, box]. The result
  // lists up to `count` boxes for each class, and is filled up with -1.
  ops.op("SelectBoxes")
      .input("boxes", f32)
      .input("scores", f32)
      .input("max_overlap", f32)
      .input("min_score", f32)
      .optional()
      .attribute("count", Kind::Int)
      .infer([](Inference& in) {
        for (std::size_t i = 0; i < in.node.inputs().size(); ++i) ranked(in, i, i < 2 ? 3 : 0);
        const Shape& scores = in.shape(1);
        require_size(in, 0, 0, scores[0]);
        require_size(in, 0, 1, scores[2]);
        require_size(in, 0, 2, 4);
        in.result(DType::I64, {scores[0], scores[1], in.attributes.size("count")});
      })
      .host("select_boxes");

  // The score of each row of X for each target. The tables are lists of what support/forest.h
  // defines.
  Definition forest = ops.op("Forest").input("X", f64);
  for (const char* table : {"columns", "trees", "nodes", "ballots", "votes"})
    forest.input(table, i64);
  forest.attribute("targets", Kind::Int)
      .attribute("aggregate", Kind::Int)
      .infer([](Inference& in) {
        for (std::size_t i = 1; i < in.node.inputs().size(); ++i) ranked(in, i, 2);
        in.result(DType::F64, {ranked(in, 0, 2)[0], in.attributes.size("targets")});
      })
      .host("score_forest");
}

void define_numerics(Registry& ops) {
  // Along axis 1 of [outer, length, inner].
  ops.op("Cumulate")
      .input("X", f32 | f64 | i64)
      .attribute("combine", Kind::String)
      .attribute("exclusive", Size(0))
      .attribute("reverse", Size(0))
      .infer([](Inference& in) {
        const std::string& combine = in.attributes.text("combine");
        if (combine != "sum" && combine != "product" &&
            (combine != "log_sum_exp" || !is_float(in.dtype()))) {
          fail("cannot take the running {} of {}", combine, in.type().str());
        }
        in.result(in.dtype(), ranked(in, 0, 3));
      })
      .host("running_totals");

  ops.op("Det")
      .input("X", f64)
      .infer([](Inference& in) {
        require_square_matrices(in);
        in.result(in.dtype(), part(in.shape(), 0, -2));
      })
      .host("determinant");

  ops.op("Invert")
      .input("X", f32 | f64)
      .infer([](Inference& in) {
        require_square_matrices(in);
        in.results.push_back(in.type());
      })
      .host("invert");

  // Each row has, for the pairs of classes (0, 1), (0, 2) and so on, the chance that the first
  // beats the second. The result has the probabilities of the classes that agree best with them.
  ops.op("CouplePairs")
      .input("X", f64)
      .attribute("classes", Kind::Int)
      .infer([](Inference& in) {
        const Size& classes = in.attributes.size("classes");
        in.result(in.dtype(), {ranked(in, 0, 2)[0], classes});
        require_size(in, 0, 1, floor_div(classes * (classes - 1), 2));
      })
      .host("couple_pairs");

  // The unscaled transform of each row of [rows, length, 2].
  ops.op("Fourier")
      .input("X", f64)
      .attribute("inverse", Size(0))
      .infer([](Inference& in) {
        in.result(in.dtype(), ranked(in, 0, 3));
        require_size(in, 0, 2, 2);
      })
      .host("fourier");

  // Uniform on [0, 1), or standard normal. A negative seed asks for new numbers in every run.
  // With any other, `stream` chooses among unrelated sequences.
  ops.op("Random")
      .attribute("shape", Kind::Ints)
      .attribute("normal", Size(0))
      .attribute("seed", Size(-1))
      .attribute("stream", Shape())
      .infer([](Inference& in) { in.result(DType::F64, in.attributes.sizes("shape")); })
      .random()
      .host("random_stream");
}

}  // namespace

void define_host_operators(Registry& ops) {
  define_searches(ops);
  define_numerics(ops);
}

}  // namespace tenon
