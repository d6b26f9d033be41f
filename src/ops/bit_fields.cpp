#include "ops/bit_fields.h"

#include <numeric>

#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {
namespace {

using enum DType;

std::vector<BitPlane> planes_of(const Node& node) {
  const Ints bits = node.attributes.integers("bits");
  const Ints starts = node.attributes.integers("starts");
  const Ints runs = node.attributes.integers("runs");
  if (starts.size() != bits.size() || runs.size() != bits.size())
    fail("each plane needs its bits, start and run");
  std::vector<BitPlane> planes;
  planes.reserve(bits.size());
  for (std::size_t i = 0; i < bits.size(); ++i) planes.push_back({bits[i], starts[i], runs[i]});
  return planes;
}

void infer_bit_fields(Inference& in) {
  const Size& count = in.attributes.size("count");
  for (const BitPlane& plane : planes_of(in.node)) {
    if (in.shape().empty() || plane.bits < 1 || 8 % plane.bits != 0 || plane.start < 0 ||
        plane.run < 1 ||
        !known_at_most(
            ceil_div(count, Size(plane.run) * (8 / plane.bits)) * plane.run + plane.start,
            in.shape().back())) {
      fail("{} does not hold such a plane of bits", in.type().str());
    }
  }
  if (bits_of_fields(in.node) > bits_of(U16)) fail("a field has at most 16 bits");
  in.result(bits_of_fields(in.node) > 8 ? U16 : U8, concatenated(part(in.shape(), 0, -1), {count}));
}

Expr bit_field(const Element& e) {
  const Size& number = e.index.back();
  Expr code = Expr::integer(I32, 0);
  int64_t below = 0;
  for (const BitPlane& plane : planes_of(e.node)) {
    const int64_t fields = 8 / plane.bits;
    const Size place = plane.start + floor_div(number, plane.run * fields) * plane.run +
                       floor_mod(number, plane.run);
    const Expr byte = cast(e.read(0, concatenated(part(e.index, 0, -1), {place})), I32);
    const Expr shift =
        Expr::integer(I32, floor_mod(floor_div(number, plane.run), fields) * plane.bits);
    const Expr field = binary(ExprKind::ShiftRight, byte, shift) & ((1 << plane.bits) - 1);
    code = code | binary(ExprKind::ShiftLeft, field, below);
    below += plane.bits;
  }
  return cast(code, e.result().dtype);
}

/// A choice on each bit in turn, from the lowest. Unlike a Gather, it needs no table in memory.
Expr level(const Element& e) {
  constexpr std::size_t nibbles = 16;
  std::vector<Expr> choices;
  for (const int64_t level : e.attributes().integers("levels"))
    choices.push_back(Expr::integer(I32, level));
  if (choices.size() != nibbles) fail("a nibble needs {} levels", nibbles);
  const Expr code = cast(e[0], I32);
  for (std::size_t bit = 1; bit < nibbles; bit *= 2) {
    for (std::size_t i = 0; i < nibbles; i += 2 * bit)
      choices[i] = select(equal(code & bit, 0), choices[i], choices[i + bit]);
  }
  return cast(choices[0], I8);
}

}  // namespace

Term bit_fields(const Term& bytes, int64_t count, const std::vector<BitPlane>& planes) {
  const auto list = [&](int64_t BitPlane::* member) {
    Shape values;
    for (const BitPlane& plane : planes) values.emplace_back(plane.*member);
    return values;
  };
  return call("BitFields", {bytes},
              {{"count", Size(count)},
               {"bits", list(&BitPlane::bits)},
               {"starts", list(&BitPlane::start)},
               {"runs", list(&BitPlane::run)}});
}

int64_t bits_of_fields(const Node& fields) {
  const Ints bits = fields.attributes.integers("bits");
  return std::reduce(bits.begin(), bits.end());
}

Term at_levels(const Term& nibbles, const Ints& levels) {
  return call("Levels", {nibbles}, {{"levels", shape_of(levels)}});
}

void define_bit_fields(Registry& ops) {
  ops.op("BitFields")
      .input("bytes", {U8})
      .attribute("count", AttributeKind::Int)
      .attribute("bits", AttributeKind::Ints)
      .attribute("starts", AttributeKind::Ints)
      .attribute("runs", AttributeKind::Ints)
      .infer(infer_bit_fields)
      .element(bit_field)
      .packing();

  ops.op("Levels")
      .input("nibbles", {U8})
      .attribute("levels", AttributeKind::Ints)
      .elementwise(level);
}

}  // namespace tenon
