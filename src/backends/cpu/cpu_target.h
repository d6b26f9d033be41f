// A CPU, as the kernels see it. Every tuning choice derives from these few numbers.
#pragma once

#include <string>
#include <vector>

#include "backends/cpu/instructions.h"
#include "tenon/ir/target.h"
#include "tenon/support/size.h"

namespace tenon {

/// The block of a matrix product that is held in registers.
struct TileShape {
  int rows;
  int vectors;
  int lanes;

  int64_t width() const { return int64_t{vectors} * lanes; }
  /// How many vectors are computed of the last panel of so many columns.
  int last_vectors(const Size& columns) const;
};

class CpuTarget final : public Target, public Machine {
 public:
  /// "native", "x86-64-v3", "x86-64-v4", "aarch64" or an LLVM CPU name.
  static CpuTarget named(const std::string& name);

  std::string name;
  /// Those of `MatrixInstruction::dot_products` that the features allow.
  std::vector<MatrixInstruction> instructions;
  int64_t l1_bytes = int64_t{32} << 10;
  int64_t l2_bytes = int64_t{512} << 10;

  /// All of the above, as text.
  std::string description() const;
  /// The tallest tile that is `width` columns wide.
  TileShape tile(DType dtype, int64_t width) const;
  /// How many columns of a matrix product's right operand go into one packed panel.
  int64_t panel_width(DType dtype, const Size& columns) const;
  /// How many neighbours along the depth one dot-product instruction takes, or 1 if there is none.
  int64_t depth_group(DType left, DType right) const;
  /// The type of the left operand in a product with any bytes. Without an instruction that is exact
  /// for those, one for i16 does half as much.
  std::optional<DType> left_codes() const;
  /// Whether its only instruction for bytes needs weights with `SmallPairs`, which `depth_group`
  /// leaves out.
  bool needs_small_pairs() const;
  /// The instruction for these types. Fails if there is none.
  const MatrixInstruction& dot_product(DType left, DType right) const;
  /// For blocks of weights with codes of so many bits.
  const MatrixInstruction& block_product(int64_t bits) const;
  /// The tile of a product with such an instruction and this many columns.
  TileShape block_tile(int64_t columns) const;

  std::string kind() const override { return "cpu"; }
  bool has_cast(DType from, DType to) const override;
  bool takes_whole(const Node& node) const override;
};

}  // namespace tenon
