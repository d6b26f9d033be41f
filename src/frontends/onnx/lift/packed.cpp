// Pack, Unpack and DequantizePacked: codes and blocks of weights inside streams of bits.
#include <bit>

#include "frontends/onnx/lift/casts.h"
#include "frontends/onnx/lift/quantised.h"
#include "frontends/onnx/lifters.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

using enum DType;

/// A group of digits makes one number, which takes `width` bits of the stream.
struct Code {
  int64_t radix;
  Shape place_values;
  int64_t width;

  static Code of(Call& node) {
    if (node.has("bits")) {
      const int64_t bits = node.integer("bits");
      if (bits < 1 || bits > 8) fail("bits must be from 1 to 8");
      return {1 << bits, {1}, bits};
    }
    Code code{node.integer("radix")};
    const int64_t digits = node.integer("group_size");
    if (code.radix < 2 || code.radix > 256 || digits < 1)
      fail("radix or group_size is out of range");
    int64_t limit = 1;
    for (int64_t i = 0; i < digits; ++i, limit = checked_mul(limit, code.radix)) {
      code.place_values.emplace_back(limit);
    }
    code.width = std::bit_width(static_cast<std::uint64_t>(limit - 1));
    return code;
  }
  int64_t digits() const { return std::ssize(place_values); }
};

/// Joins the last two axes.
Term joined(const Term& x) {
  return reshape(x, concatenated(part(x.shape(), 0, -2), {x.size(-2) * x.size(-1)}));
}

/// Splits the last axis into `count` rows of `width`, cutting it or padding it with zeros.
Term in_rows(const Term& x, const Size& count, const Size& width) {
  const Term padded = pad_axis(x, x.rank() - 1, 0, count * width - x.size(-1));
  return reshape(padded, concatenated(part(x.shape(), 0, -1), {count, width}));
}

Term row_sums(const Term& x) { return squeeze(reduce("ReduceSum", x, {-1}), {-1}); }

/// Reads numbers of `from` bits along the last axis as `count` numbers of `to` bits.
Term regroup(const Term& x, int64_t from, const Size& count, int64_t to) {
  const Term bits = bit_and(shift_right(unsqueeze(x, {-1}), iota(x.builder(), from)), 1);
  return row_sums(shift_left(in_rows(joined(bits), count, to), iota(x.builder(), to)));
}

Term pack(Call& node) {
  const Code code = Code::of(node);
  const int64_t axis = node.integer("axis", -1);
  const DType word = node.dtype("output_type", U8);
  if (word != U8 && word != U32) fail("output_type must be u8 or u32");
  const Term x = cast(move_axis(node.input(), axis, -1), I64);
  const Size groups = ceil_div(x.size(-1), code.digits());
  const Term numbers = row_sums(in_rows(x, groups, code.digits()) * node.list(code.place_values));
  const Size words = ceil_div(groups * code.width, bits_of(word));
  return move_axis(cast(regroup(numbers, code.width, words, bits_of(word)), word), -1, axis);
}

Term unpack(Call& node) {
  const Code code = Code::of(node);
  const int64_t axis = node.integer("axis", -1);
  const Term x = move_axis(node.input(), axis, -1);
  const int word_bits = bits_of(x.dtype());
  const Size count = node.size(node.input(1));
  const Size groups = ceil_div(count, code.digits());
  node.require(at_most(0, count), "the count {} is negative", count);
  node.require(equals(x.size(-1), ceil_div(groups * code.width, word_bits)),
               "{} does not hold {} codes", node.input().type(), count);
  const Term numbers = unsqueeze(regroup(cast(x, I64), word_bits, groups, code.width), {-1});
  const Term digits =
      call("Rem", {numbers / node.list(code.place_values), numbers.scalar(Size(code.radix))});
  return move_axis(cast(slice(joined(digits), -1, 0, count), U8), -1, axis);
}

/// The blocks of a GGUF tensor, one to a row. Each reader gives f32, with a row for each block.
struct Blocks {
  Term rows;

  Term bytes(int start, int count) const { return slice(rows, 1, start, count); }
  Term signed_bytes(int start, int count) const { return cast(cast(bytes(start, count), I8), F32); }
  Term half(int start) const {
    const Term bits = cast(bytes(start, 1), U16) + cast(bytes(start + 1, 1), U16) * 256;
    return cast(reinterpret(bits, F16), F32);
  }
  /// Each run of `run` bytes gives all its lowest fields of `bits`, then all the next, and so on.
  Term planes(int start, int count, int bits, int run) const {
    const Term runs = reshape(bytes(start, count), {rows.size(0), count / run, 1, run});
    return reshape(cast(unpack_fields(runs, 2, bits), F32), {rows.size(0), count * 8 / bits});
  }
  Term nibbles(int start) const { return planes(start, 16, 4, 16); }
  Term five_bits(int start) const { return planes(start, 4, 1, 1) * 16 + nibbles(start + 4); }
  /// The eight scales (from byte 4) or minima (from byte 8) of a Q4_K or Q5_K block.
  Term six_bits(int start) const {
    const Term low = cast(bit_and(bytes(start, 4), 63), F32);
    const Term top = slice(planes(start, 4, 2, 4), 1, 12, 4);
    return concat({low, slice(planes(12, 4, 4, 4), 1, start - 4, 4) + top * 16}, 1);
  }
  Term with_k_scales(const Term& codes) const {
    return repeat_each(half(0) * six_bits(4), 1, 32) * codes -
           repeat_each(half(2) * six_bits(8), 1, 32);
  }
  Term look_up(const Ints& table, const Term& codes) const {
    const Term entries = rows.term(rows.builder().sizes(I32, {std::ssize(table)}, shape_of(table)));
    return cast(gather(entries, cast(codes, I32)), F32);
  }
};

Term decode_iq4_nl(const Blocks& b) {
  const Ints levels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return b.half(0) * b.look_up(levels, b.nibbles(2));
}

/// GGUF reads the top exponent as a number, where e8m0 has NaN; so it halves the scale.
Term decode_mxfp4(const Blocks& b) {
  const Term exponent = cast(b.bytes(0, 1), I32);
  const Term bits =
      where(less(exponent, exponent.scalar(2)), shift_left(exponent.scalar(1 << 21), exponent),
            (exponent - 1) * (1 << 23));
  const Ints doubled{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  return reinterpret(bits, F32) * b.look_up(doubled, b.nibbles(1));
}

Term decode_q2_k(const Blocks& b) {
  const auto factors = [&](int half, int first) {
    return repeat_each(b.half(half) * slice(b.nibbles(0), 1, first, 16), 1, 16);
  };
  return factors(80, 0) * b.planes(16, 64, 2, 32) - factors(82, 16);
}

Term decode_q3_k(const Blocks& b) {
  const Term scales = b.planes(96, 8, 4, 8) + b.planes(104, 4, 2, 4) * 16 - 32;
  const Term codes = b.planes(32, 64, 2, 32) + b.planes(0, 32, 1, 32) * 4 - 4;
  return repeat_each(b.half(108) * scales, 1, 16) * codes;
}

Term decode_q6_k(const Blocks& b) {
  const Term codes = b.planes(0, 128, 4, 64) + b.planes(128, 64, 2, 32) * 16 - 32;
  return repeat_each(b.half(208) * b.signed_bytes(192, 16), 1, 16) * codes;
}

struct BlockFormat {
  int values;
  int bytes;
  Term (*decode)(const Blocks&);
};

const std::map<Text, BlockFormat>& block_formats() {
  using B = const Blocks&;
  static const std::map<Text, BlockFormat> formats{
      {"gguf:q4_0", {32, 18, [](B b) { return b.half(0) * (b.nibbles(2) - 8); }}},
      {"gguf:q4_1", {32, 20, [](B b) { return b.half(0) * b.nibbles(4) + b.half(2); }}},
      {"gguf:q5_0", {32, 22, [](B b) { return b.half(0) * (b.five_bits(2) - 16); }}},
      {"gguf:q5_1", {32, 24, [](B b) { return b.half(0) * b.five_bits(4) + b.half(2); }}},
      {"gguf:q8_0", {32, 34, [](B b) { return b.half(0) * b.signed_bytes(2, 32); }}},
      {"gguf:q2_k", {256, 84, decode_q2_k}},
      {"gguf:q3_k", {256, 110, decode_q3_k}},
      {"gguf:q4_k", {256, 144, [](B b) { return b.with_k_scales(b.planes(16, 128, 4, 32)); }}},
      {"gguf:q5_k",
       {256, 176,
        [](B b) {
          return b.with_k_scales(b.planes(48, 128, 4, 32) + b.planes(16, 32, 1, 32) * 16);
        }}},
      {"gguf:q6_k", {256, 210, decode_q6_k}},
      {"gguf:iq4_nl", {32, 18, decode_iq4_nl}},
      {"gguf:mxfp4", {32, 17, decode_mxfp4}},
  };
  return formats;
}

Term dequantise_packed(Call& node) {
  const auto found = block_formats().find(node.text("format"));
  if (found == block_formats().end()) {
    fail("the format {} is not supported; supported: {}", quote(node.text("format")),
         join(block_formats(), ", ", [](const auto& entry) { return std::string(entry.first); }));
  }
  const BlockFormat& format = found->second;
  const Shape shape = shape_of(node.integers("shape"));
  if (shape.empty() || floor_mod(shape.back(), format.values) != 0) {
    fail("the last size of {} must be a multiple of {}", list_text(shape), format.values);
  }
  if (node.input().dtype() != U8) fail("{} should hold bytes", node.input().type().str());
  const Term rows = reshape(node.input(), {floor_div(product(shape), format.values), format.bytes});
  return cast(reshape(format.decode({rows}), shape), node.dtype("output_dtype", F32));
}

}  // namespace

void add_packed_lifters(Lifters& lifters) {
  lifters.add("Pack", pack);
  lifters.add("Unpack", unpack);
  lifters.add("DequantizePacked", dequantise_packed);
}

}  // namespace tenon::onnx
