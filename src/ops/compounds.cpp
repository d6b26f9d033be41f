// Sequences, optionals and maps. While a model is imported, each is a node over its parts, which
// its readers look through, so that only plain tensors are left.
#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {
namespace {

using Kind = AttributeKind;

constexpr DTypeSet i64{DType::I64};

/// It has no elements.
Definition holder(Registry& ops, const char* name) {
  return ops.op(name)
      .input("parts", any_type)
      .variadic(0)
      .infer([](Inference& in) { in.result(DType::Bool, {0}); })
      .decompose([](Builder&, const Node&) -> std::vector<Value*> {
        fail("expected a tensor, not a sequence, an optional or a map");
      });
}

}  // namespace

void define_compounds(Registry& ops) {
  // Its items.
  holder(ops, "Sequence").attribute("dtype", Kind::DType);
  // Its elements and its table, as in support/item_row.h, and what is known of the items.
  holder(ops, "PackedSequence").attribute("ranks", Kind::Int).attribute("shape", Kind::Ints);
  // Whether it is present, and its content. That of a vacant one is only a filler.
  holder(ops, "Optional").attribute("vacant", Size(0));
  // A matrix of values, and the key of each column.
  holder(ops, "Maps");
  // A list of values, and one of keys.
  holder(ops, "Map");
  // A tensor with leading axes of size 1 up to the highest of `ranks`, and the rank that it has.
  holder(ops, "SeveralRanks").attribute("ranks", Kind::Ints);

  // Cuts axis 1 of [outer, length, inner], and lays the parts end to end.
  ops.op("SplitItems")
      .input("X", any_type)
      .input("lengths", i64)
      .infer([](Inference& in) {
        if (in.type().rank() != 3) fail("{} should have rank 3", in.type().str());
        in.result(in.dtype(), {in.type().count()});
      })
      .host("split_items");

  // Concatenates or stacks the items of a packed sequence, which must fill `shape` exactly.
  ops.op("JoinItems")
      .input("elements", any_type)
      .input("table", i64)
      .attribute("axis", Kind::Int)
      .attribute("shape", Kind::Ints)
      .infer([](Inference& in) { in.result(in.dtype(), in.attributes.sizes("shape")); })
      .host("join_items");
}

}  // namespace tenon
