#include "cli/ptx.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "cli/report_json.h"
#include "format/cuda_abi.h"
#include "format/file.h"
#include "format/plan_generated.h"
#include "support/error.h"

namespace tenon {
namespace {

bool is_header(std::string_view line) {
  constexpr std::array directives{".version ", ".target ", ".address_size "};
  return std::ranges::any_of(directives, [&](const char* name) { return line.starts_with(name); });
}

/// The modules of one target have the same header, which a file may hold only once.
std::string joined(std::span<const std::byte> code) {
  std::istringstream modules(std::string(reinterpret_cast<const char*>(code.data()), code.size()));
  std::string ptx;
  for (std::string module; std::getline(modules, module, '\0');) {
    const bool is_first = ptx.empty();
    std::istringstream lines(module);
    for (std::string line; std::getline(lines, line);) {
      if (is_first || !is_header(line)) ptx += line + '\n';
    }
  }
  return ptx;
}

}  // namespace

std::string ptx_of(const Model& model) {
  const Mapping file = Mapping::copy_of(model.bytes());
  std::vector<TargetSections> targets = read_file(file, Checksums::Trust, 1).targets;
  const std::string loaded = text_of(report_of(model)["target"]);
  std::erase_if(targets, [](const TargetSections& target) {
    return target.program->architecture != cuda_architecture;
  });
  if (targets.empty())
    fail("the model was compiled for {}, and has no PTX; compile it with --target sm_80", loaded);
  const auto chosen = std::ranges::find_if(
      targets, [&](const TargetSections& target) { return target.program->target == loaded; });
  std::string ptx = joined((chosen != targets.end() ? *chosen : targets.front()).code);
  if (ptx.empty()) fail("the model launches no kernel, and so has no PTX");
  return ptx;
}

}  // namespace tenon
