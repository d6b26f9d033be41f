// A CPU, as the kernels see it. Every tuning choice derives from these few numbers.
#pragma once

#include <string>
#include <vector>

#include "tenon/ir/target.h"

namespace tenon {

/// The block of a matrix product that is held in registers.
struct TileShape {
  int rows;
  int vectors;
  int lanes;

  int64_t width() const { return int64_t{vectors} * lanes; }
};

class CpuTarget final : public Target {
 public:
  /// "native", "x86-64-v3", "x86-64-v4", "aarch64" or an LLVM CPU name.
  static CpuTarget named(const std::string& name);
  /// Names with commas between.
  static std::vector<CpuTarget> listed(const std::string& names);

  std::string name;
  std::string architecture;
  /// The extensions that the code may use, by their LLVM names. The loader checks each.
  std::vector<std::string> features;
  /// The CPU whose instruction costs LLVM should assume.
  std::string tuning = "generic";
  int vector_bytes = 0;
  int vector_registers = 0;
  int64_t l1_bytes = int64_t{32} << 10;
  int64_t l2_bytes = int64_t{512} << 10;

  /// All of the above, as text.
  std::string description() const;
  bool has(std::string_view feature) const;
  int lanes(DType dtype = DType::F32) const;
  /// The tallest tile that is `width` columns wide.
  TileShape tile(DType dtype, int64_t width) const;

  std::string kind() const override { return "cpu"; }
  int64_t panel_width(DType dtype, const Size& columns) const override;
  int64_t depth_group(DType left, DType right) const override;
  bool has_cast(DType from, DType to) const override;
};

}  // namespace tenon
