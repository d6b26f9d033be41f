// The steps that arithmetic, comparisons and conversions have in common.
#pragma once

#include <bit>

#include "ptx/decoder.h"

namespace simulator {

/// In the order of `.rn`, `.rz`, `.rm` and `.rp`.
enum class Rounding { Unstated = -1, Nearest, Zero, Down, Up };
Rounding rounding_of(Decoder& decoder);
/// As `Decoder::compute`, with the host's arithmetic set to round that way.
Register compute_rounded(Decoder& decoder, Rounding rounding, Handler handler, int bits,
                         const Registers& sources);

/// `.ftz`: a subnormal f32 becomes zero.
Register flush(Decoder& decoder, Register value);
/// `.sat`: an f32 is clamped to [0, 1].
Register saturate(Decoder& decoder, Register value);
/// `.relu`, on an f32 or f64.
Register rectify(Decoder& decoder, Register value);

/// An f16 or bf16 as f32.
Register widen_half(Decoder& decoder, Register value, Type::Kind kind);
/// An f32 or f64 as f16 or bf16.
Register narrow_to_half(Decoder& decoder, Register value, Type::Kind kind, Rounding rounding);
Register upper_half(Decoder& decoder, Register pair);
Register join_halves(Decoder& decoder, Register low, Register high);

/// The end of `setp`, which may combine the comparison with a predicate and give its opposite too.
void assign_comparison(Decoder& decoder, Register holds);

inline float float_of_bf16(u16 bits) { return std::bit_cast<float>(u32{bits} << 16); }

inline float float_of_f16(u16 bits) {
  // Written without branches, so that a loop over lanes is vectorised.
  const u32 magnitude = bits & 0x7fffU, moved = (magnitude << 13) + (112U << 23);
  const u32 special = magnitude >= 0x7c00 ? 0x7f800000 : 0;
  const u32 small = std::bit_cast<u32>(static_cast<float>(static_cast<s32>(magnitude)) * 0x1p-24F);
  const u32 is_small = magnitude < 0x400 ? ~0U : 0;
  return std::bit_cast<float>((small & is_small) | ((moved | special) & ~is_small) |
                              (bits & 0x8000U) << 16);
}

}  // namespace simulator
