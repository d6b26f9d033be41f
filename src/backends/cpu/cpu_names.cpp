#include "backends/cpu/cpu_names.h"

#include <llvm/ADT/SmallVector.h>
#include <llvm/TargetParser/AArch64TargetParser.h>
#include <llvm/TargetParser/X86TargetParser.h>

namespace tenon {

std::optional<std::vector<std::string>> x86_features_of(const std::string& cpu) {
  if (llvm::X86::parseArchX86(cpu, true) == llvm::X86::CK_None) return std::nullopt;
  llvm::SmallVector<llvm::StringRef> features;
  llvm::X86::getFeaturesForCPU(cpu, features);
  return std::vector<std::string>(features.begin(), features.end());
}

bool is_aarch64_cpu(const std::string& cpu) {
  return cpu != "generic" && llvm::AArch64::parseCpu(cpu).has_value();
}

}  // namespace tenon
