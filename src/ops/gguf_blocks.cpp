// The quantised blocks of a GGUF file, as a Dequantise. The operator stays whole while constants
// are first folded, so a back end's rules still see how narrow each of its parts is.
#include <map>

#include "ops/bit_fields.h"
#include "ops/builtin.h"
#include "ops/quantisation.h"
#include "support/error.h"

namespace tenon {
namespace {

using enum DType;

/// The bytes of every block, as [rows, blocks, bytes]. Each part that it gives is
/// [rows, blocks, groups, elements], where a group is what shares a scale.
class Blocks {
 public:
  explicit Blocks(const Term& bytes) : bytes_(bytes) {}

  Term codes(int64_t groups, int64_t elements, const std::vector<BitPlane>& planes) const {
    return reshape(bit_fields(bytes_, groups * elements, planes),
                   {bytes_.size(0), bytes_.size(1), groups, elements});
  }
  /// One number for each group.
  Term numbers(int64_t groups, const std::vector<BitPlane>& planes) const {
    return codes(groups, 1, planes);
  }
  Term half(int64_t start) const {
    return cast(call("BitCast", {numbers(1, {{8, start}, {8, start + 1}})}, {{"to", F16}}), F32);
  }

 private:
  Term bytes_;
};

Term with_sign(const Term& bytes) { return call("BitCast", {bytes}, {{"to", I8}}); }

Term lowest_bits(const Term& x, int bits) {
  return call("BitwiseAnd", {x, x.scalar((1 << bits) - 1)});
}

Term scaled(const Term& codes, const Term& scale, double zero = 0) {
  return Quantisation{scale, scale.scalar(zero)}.dequantise(codes, true);
}

Term q2_k(const Blocks& b) {
  const Term both = b.numbers(16, {{8, 0}});
  const auto nibble = [](const Term& x) { return cast(lowest_bits(x, 4), F32); };
  return scaled(b.codes(16, 16, {{2, 16, 32}}), b.half(80) * nibble(both)) -
         b.half(82) * nibble(both / 16);
}

Term q3_k(const Blocks& b) {
  const Term factors = with_sign(b.numbers(16, {{4, 96, 8}, {2, 104, 4}})) - 32;
  return scaled(b.codes(16, 16, {{2, 32, 32}, {1, 0, 32}}), b.half(108) * cast(factors, F32), 4);
}

/// Q4_K and Q5_K have a scale and a minimum of 6 bits for each of 8 groups. Those of the last four
/// keep their upper bits in the bytes of the first four.
Term with_six_bit_factors(const Blocks& b, const std::vector<BitPlane>& planes) {
  const Term bytes = b.numbers(8, {{8, 4}});
  const Term early = lowest_bits(bytes, 6);
  const Term late = b.numbers(8, {{4, 12, 4}}) + bytes / 64 * 16;
  const auto factors = [&](int64_t first) {
    return cast(concat({slice(early, 2, first, 4), slice(late, 2, first, 4)}, 2), F32);
  };
  return scaled(b.codes(8, 32, planes), b.half(0) * factors(0)) - b.half(2) * factors(4);
}

Term q6_k(const Blocks& b) {
  const Term factors = with_sign(b.numbers(16, {{8, 192}}));
  return scaled(b.codes(16, 16, {{4, 0, 64}, {2, 128, 32}}), b.half(208) * cast(factors, F32), 32);
}

/// The bytes that the nibbles of IQ4_NL and IQ4_XS stand for, which lie closest around zero.
Term uneven_levels(const Term& nibbles) {
  return at_levels(nibbles,
                   {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
}

Term iq4_xs(const Blocks& b) {
  const Term factors = with_sign(b.numbers(8, {{4, 4}, {2, 2}})) - 32;
  return scaled(uneven_levels(b.codes(8, 32, {{4, 8, 16}})), b.half(0) * cast(factors, F32));
}

struct Format {
  int64_t elements;
  Term (*values)(const Blocks&);
};

const Format& format_of(const Node& node) {
  using B = const Blocks&;
  static const std::map<std::string, Format> formats{
      {"Q4_0", {32, [](B b) { return scaled(b.codes(1, 32, {{4, 2, 16}}), b.half(0), 8); }}},
      {"Q4_1",
       {32, [](B b) { return scaled(b.codes(1, 32, {{4, 4, 16}}), b.half(0)) + b.half(2); }}},
      {"Q5_0",
       {32, [](B b) { return scaled(b.codes(1, 32, {{4, 6, 16}, {1, 2}}), b.half(0), 16); }}},
      {"Q5_1",
       {32,
        [](B b) { return scaled(b.codes(1, 32, {{4, 8, 16}, {1, 4}}), b.half(0)) + b.half(2); }}},
      {"Q8_0", {32, [](B b) { return scaled(with_sign(b.codes(1, 32, {{8, 2}})), b.half(0)); }}},
      {"Q2_K", {256, q2_k}},
      {"Q3_K", {256, q3_k}},
      {"Q4_K", {256, [](B b) { return with_six_bit_factors(b, {{4, 16, 32}}); }}},
      {"Q5_K", {256, [](B b) { return with_six_bit_factors(b, {{4, 48, 32}, {1, 16, 32}}); }}},
      {"Q6_K", {256, q6_k}},
      {"IQ4_NL",
       {32, [](B b) { return scaled(uneven_levels(b.codes(1, 32, {{4, 2, 16}})), b.half(0)); }}},
      {"IQ4_XS", {256, iq4_xs}},
  };
  const auto found = formats.find(node.attributes.text("type"));
  if (found == formats.end()) fail("{} is not a type of blocks", node.attributes.text("type"));
  return found->second;
}

}  // namespace

void define_gguf_blocks(Registry& ops) {
  ops.op("GgufBlocks")
      .input("bytes", {U8})
      .attribute("type", AttributeKind::String)
      .infer([](Inference& in) {
        if (in.type().rank() != 3) fail("{} is not in blocks", in.type().str());
        in.result(F32, {in.shape()[0], in.shape()[1], format_of(in.node).elements});
      })
      .decompose([](Builder& builder, const Node& node) {
        const Term values = format_of(node).values(Blocks({builder, node.input()}));
        return std::vector<Value*>{reshape(values, node.output()->shape())};
      });
}

}  // namespace tenon
