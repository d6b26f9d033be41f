#include "backends/cpu/cpu_target.h"

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

#include <algorithm>

#include "backends/cpu/cpu_names.h"
#include "backends/cpu/kernels/families.h"
#include "support/error.h"
#include "support/host.h"
#include "support/text.h"
#include "tenon/support/shape.h"

namespace tenon {
namespace {

/// Each row of a tile may need a pointer of its own, and x86 has few registers for them.
constexpr int max_tile_rows = 8;
constexpr int max_tile_vectors = 4;

bool can_run(const CpuTarget& target, const MatrixInstruction& instruction) {
  return std::ranges::any_of(instruction.features,
                             [&](std::string_view feature) { return target.has(feature); });
}

CpuTarget with_instructions(CpuTarget target) {
  target.instructions.clear();
  for (const MatrixInstruction& instruction : MatrixInstruction::dot_products()) {
    if (can_run(target, instruction)) target.instructions.push_back(instruction);
  }
  return target;
}

const MatrixInstruction* find_instruction(const CpuTarget& target, DType left, DType right) {
  const auto found = std::ranges::find_if(target.instructions, [&](const auto& instruction) {
    return instruction.left == left && instruction.right == right;
  });
  return found == target.instructions.end() ? nullptr : &*found;
}

/// The most that Tenon can use of these x86 features.
CpuTarget best_x86(const std::vector<std::string>& present, std::string_view cpu) {
  const auto has = [&](const std::string& name) { return std::ranges::count(present, name) != 0; };
  CpuTarget target = CpuTarget::named("x86-64-v4");
  if (!std::ranges::all_of(target.features, has)) target = CpuTarget::named("x86-64-v3");
  if (!std::ranges::all_of(target.features, has))
    fail("{} lacks AVX2, which Tenon needs on x86", cpu);
  const std::vector<std::string> optional =
      target.vector_bytes == 64 ? std::vector<std::string>{"avx512vnni", "avx512bf16"}
                                : std::vector<std::string>{"avxvnni"};
  for (const std::string& feature : optional) {
    if (!has(feature)) continue;
    target.features.push_back(feature);
    target.name += "+" + feature;
  }
  return with_instructions(target);
}

CpuTarget best_aarch64(const std::vector<std::string>& present) {
  CpuTarget target = CpuTarget::named("aarch64");
  if (std::ranges::count(present, "dotprod") != 0) {
    target.features.emplace_back("dotprod");
    target.name += "+dotprod";
  }
  return with_instructions(target);
}

CpuTarget llvm_cpu(const std::string& name) {
  const std::optional<std::vector<std::string>> features = x86_features_of(name);
  const std::optional<std::vector<std::string>> of_arm = aarch64_features_of(name);
  if (!features && !of_arm) {
    fail(
        "unknown target {}; choose native, x86-64-v3, x86-64-v4, aarch64 or an LLVM CPU name "
        "such as znver4",
        quote(name));
  }
  CpuTarget target = features ? best_x86(*features, quote(name)) : best_aarch64(*of_arm);
  target.name = target.tuning = name;
  return target;
}

CpuTarget native() {
  CpuTarget target = host_architecture() == "aarch64" ? best_aarch64(host_features())
                                                      : best_x86(host_features(), "this CPU");
  char* cpu = LLVMGetHostCPUName();
  target.tuning = cpu;
  LLVMDisposeMessage(cpu);
  if (const int64_t bytes = host_cache_bytes(1)) target.l1_bytes = bytes;
  if (const int64_t bytes = host_cache_bytes(2)) target.l2_bytes = bytes;
  return target;
}

/// Whether such sums take a multiplication and an addition, on weights that are widened first.
bool sums_in_two_steps(const CpuTarget& target, DType sums) {
  return sums == DType::I32 && target.depth_group(DType::U8, DType::I8) == 1 &&
         target.depth_group(DType::I8, DType::I8) == 1;
}

/// Cycles for one step along the depth, on a core that starts two multiply-adds and two loads in a
/// cycle, and whose multiply-add takes four. The loop's own instructions cost a little on top.
double step_cycles(const TileShape& tile, bool widens) {
  const double loads = tile.rows + tile.vectors;
  return std::max({tile.rows * tile.vectors / 2.0, loads / 2, 4.0}) + loads / 16 +
         (widens ? tile.vectors / 4.0 : 0);
}

}  // namespace

int TileShape::last_vectors(const Size& columns) const {
  // A saving of less than one part in this many is not worth a second copy of the kernel.
  constexpr int64_t negligible = 32;
  if (!columns.is_constant()) return vectors;
  const int64_t all = ceil_div(columns.constant(), lanes);
  const auto last = static_cast<int>(all % vectors);
  return last != 0 && (vectors - last) * negligible >= all ? last : vectors;
}

CpuTarget CpuTarget::named(const std::string& name) {
  if (name == "native") {
    static const CpuTarget host = native();
    return host;
  }
  CpuTarget target;
  target.name = name;
  if (name == "aarch64") {
    target.architecture = "aarch64";
    target.features = {"neon"};
    target.vector_bytes = 16;
    target.vector_registers = 32;
    target.l1_bytes = int64_t{64} << 10;
    return with_instructions(target);
  }
  target.architecture = "x86_64";
  target.features = {"avx2", "fma", "f16c", "bmi", "bmi2"};
  target.vector_bytes = 32;
  target.vector_registers = 16;
  if (name == "x86-64-v4") {
    target.features =
        concatenated(target.features, {"avx512f", "avx512bw", "avx512dq", "avx512vl"});
    target.vector_bytes = 64;
    target.vector_registers = 32;
    target.l2_bytes = int64_t{1} << 20;
  } else if (name != "x86-64-v3") {
    return llvm_cpu(name);
  }
  return with_instructions(target);
}

std::string CpuTarget::description() const {
  return fmt::format("{} {} {} {} {}x{} {} {}", name, architecture, join(features, "+"), tuning,
                     vector_registers, vector_bytes, l1_bytes, l2_bytes);
}

TileShape CpuTarget::tile(DType dtype, int64_t width) const {
  const int vectors = static_cast<int>(width / lanes(dtype));
  if (width % lanes(dtype) != 0 || vectors < 1 || vectors > max_tile_vectors) {
    fail("panels of {} columns do not suit the target {}", width, name);
  }
  // Beside the sums, one row of the panel, one broadcast element and any product need registers.
  const int products = sums_in_two_steps(*this, dtype) ? 1 : 0;
  const int rows = (vector_registers - vectors - 1 - products) / vectors;
  return {std::min(rows, max_tile_rows), vectors, lanes(dtype)};
}

int64_t CpuTarget::panel_width(DType dtype, const Size& columns) const {
  const auto cost = [&](int64_t vectors) {
    const TileShape shape = tile(dtype, vectors * lanes(dtype));
    const auto width = static_cast<double>(shape.width());
    const double panels = columns.is_constant()
                              ? static_cast<double>(ceil_div(columns.constant(), shape.width()))
                              : columns.typical() / width;
    const TileShape last{shape.rows, shape.last_vectors(columns), shape.lanes};
    const bool widens = sums_in_two_steps(*this, dtype);
    return ((panels - 1) * step_cycles(shape, widens) + step_cycles(last, widens)) / shape.rows;
  };
  Ints widest_first{4, 3, 2, 1};
  const int64_t needed = std::max<int64_t>(ceil_div(columns, lanes(dtype)).range().max, 1);
  std::erase_if(widest_first, [&](int64_t vectors) { return vectors > needed; });
  return *std::ranges::min_element(widest_first, {}, cost) * lanes(dtype);
}

int64_t CpuTarget::depth_group(DType left, DType right) const {
  const MatrixInstruction* found = find_instruction(*this, left, right);
  return found == nullptr || found->needs_small_pairs ? 1 : found->depth;
}

std::optional<DType> CpuTarget::left_codes() const {
  for (const DType left : {DType::U8, DType::I8, DType::I16}) {
    if (depth_group(left, DType::I8) > 1) return left;
  }
  return std::nullopt;
}

bool CpuTarget::needs_small_pairs() const {
  const MatrixInstruction* found = find_instruction(*this, DType::U8, DType::I8);
  return found != nullptr && found->needs_small_pairs;
}

const MatrixInstruction& CpuTarget::dot_product(DType left, DType right) const {
  const MatrixInstruction* found = find_instruction(*this, left, right);
  if (found == nullptr)
    fail("{} has no dot product of {} and {}", name, name_of(left), name_of(right));
  return *found;
}

const MatrixInstruction& CpuTarget::block_product(int64_t bits) const {
  return *std::ranges::find_if(MatrixInstruction::block_products(), [&](const auto& instruction) {
    const bool saturates =
        bits == 8 && instruction.right == DType::U8 && instruction.join_parts != nullptr;
    return can_run(*this, instruction) && !saturates;
  });
}

TileShape CpuTarget::block_tile(int64_t columns) const {
  const int count = lanes(DType::I32);
  // Each sum has a register for its block and one for its total. A quarter are left for unpacking.
  const int sums = (vector_registers - vector_registers / 4) / 2;
  return {sums / 2, columns > count ? 2 : 1, count};
}

// The 16-bit floats live in f32 registers, so they reach any other type through f32.
bool CpuTarget::has_cast(DType from, DType to) const { return converts_directly(from, to); }

bool CpuTarget::takes_whole(const Node& node) const { return has_family_for(node.op()); }

}  // namespace tenon
