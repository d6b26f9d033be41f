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

std::optional<std::vector<std::string>> aarch64_features_of(const std::string& cpu) {
  const std::optional<llvm::AArch64::CpuInfo> info = llvm::AArch64::parseCpu(cpu);
  if (cpu == "generic" || !info) return std::nullopt;
  std::vector<llvm::StringRef> switches;
  llvm::AArch64::getExtensionFeatures(info->getImpliedExtensions(), switches);
  std::vector<std::string> features;
  features.reserve(switches.size());
  for (const llvm::StringRef each : switches) features.emplace_back(each.ltrim('+'));
  return features;
}

}  // namespace tenon
