#include "runtime/target_choice.h"

#include <algorithm>

#include "format/cuda_abi.h"
#include "runtime/cuda/program.h"
#include "support/error.h"
#include "support/host.h"
#include "support/text.h"

namespace tenon {
namespace {

std::string incompatibility_with_cpu(const plan::ProgramT& program) {
  if (program.architecture != host_architecture()) {
    return fmt::format("the model was compiled for {}, and this machine is {}",
                       program.architecture, host_architecture());
  }
  const std::vector<std::string> missing = missing_on_host(program.features);
  if (missing.empty()) return "";
  return fmt::format("the model was compiled for {}, and this CPU lacks {}; compile it again here",
                     program.target, join(missing, ", "));
}

TargetChoice try_target(const TargetSections& target) {
  const plan::ProgramT& program = *target.program;
  if (program.architecture != cuda_architecture)
    return {&target, {}, incompatibility_with_cpu(program)};
  try {
    return {&target, {Location::Kind::Cuda, cuda::gpu_for(program).ordinal}};
  } catch (const Error& error) {
    return {&target,
            {Location::Kind::Cuda},
            fmt::format("the model was compiled for {}, and {}", program.target, error.what())};
  }
}

auto merit_of(const TargetChoice& choice) {
  const plan::ProgramT& program = *choice.target->program;
  const bool runs = choice.incompatibility.empty();
  const bool is_for_gpu = !choice.location.is_host();
  const int64_t demands = is_for_gpu ? cuda::capability_of(program) : std::ssize(program.features);
  return std::tuple(runs, is_for_gpu, program.architecture == host_architecture(),
                    runs ? demands : -demands);
}

}  // namespace

TargetChoice choose_target(std::span<const TargetSections> targets) {
  ensure(!targets.empty(), "a file has no target");
  std::vector<TargetChoice> choices;
  for (const TargetSections& target : targets) choices.push_back(try_target(target));
  return *std::ranges::max_element(choices, {}, merit_of);
}

}  // namespace tenon
