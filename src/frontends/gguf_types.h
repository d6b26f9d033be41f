// The element types of a GGUF file. A row of a tensor is a whole number of blocks.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace tenon {

struct GgufType {
  /// As the file gives it.
  std::uint32_t number;
  std::string_view name;
  std::int64_t block_elements;
  std::int64_t block_bytes;
  /// Whether `ai.tenon.GgufBlocks` takes it. A plain type, whose block is one element, has no need.
  bool is_decoded = false;
};

inline constexpr auto gguf_types = std::to_array<GgufType>({
    {0, "F32", 1, 4},
    {1, "F16", 1, 2},
    {2, "Q4_0", 32, 18, true},
    {3, "Q4_1", 32, 20, true},
    {6, "Q5_0", 32, 22, true},
    {7, "Q5_1", 32, 24, true},
    {8, "Q8_0", 32, 34, true},
    {9, "Q8_1", 32, 36},
    {10, "Q2_K", 256, 84, true},
    {11, "Q3_K", 256, 110, true},
    {12, "Q4_K", 256, 144, true},
    {13, "Q5_K", 256, 176, true},
    {14, "Q6_K", 256, 210, true},
    {15, "Q8_K", 256, 292},
    {16, "IQ2_XXS", 256, 66},
    {17, "IQ2_XS", 256, 74},
    {18, "IQ3_XXS", 256, 98},
    {19, "IQ1_S", 256, 50},
    {20, "IQ4_NL", 32, 18, true},
    {21, "IQ3_S", 256, 110},
    {22, "IQ2_S", 256, 82},
    {23, "IQ4_XS", 256, 136, true},
    {24, "I8", 1, 1},
    {25, "I16", 1, 2},
    {26, "I32", 1, 4},
    {27, "I64", 1, 8},
    {28, "F64", 1, 8},
    {29, "IQ1_M", 256, 56},
    {30, "BF16", 1, 2},
    {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66},
    {39, "MXFP4", 32, 17},
    {40, "NVFP4", 64, 36},
    {41, "Q1_0", 128, 18},
});

/// Null if there is none.
inline const GgufType* find_gguf_type(std::uint32_t number) {
  const auto* found = std::ranges::find(gguf_types, number, &GgufType::number);
  return found == gguf_types.end() ? nullptr : found;
}

inline const GgufType* find_gguf_type(std::string_view name) {
  const auto* found = std::ranges::find(gguf_types, name, &GgufType::name);
  return found == gguf_types.end() ? nullptr : found;
}

}  // namespace tenon
