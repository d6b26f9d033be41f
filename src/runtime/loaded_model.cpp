#include "runtime/loaded_model.h"

#include <algorithm>

#include "runtime/compounds.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/executor.h"
#include "runtime/plugins.h"
#include "runtime/ports.h"
#include "runtime/target_choice.h"
#include "support/error.h"
#include "support/host.h"

namespace tenon {

LoadedModel::LoadedModel(ModelImage bytes, Checksums checksums, int requested_threads,
                         const std::vector<std::string>& plugins)
    : image(std::move(bytes)),
      threads(
          std::min(requested_threads == 0 ? available_cpus() : requested_threads, Team::max_size)),
      has_default_threads(requested_threads == 0) {
  if (threads < 0) fail("threads must not be negative");
  const FileContents contents = image.read_contents(checksums, threads);
  identity = contents.identity;
  const TargetChoice choice = choose_target(contents.targets);
  const TargetSections& target = *choice.target;
  program = target.program;
  location = choice.location;
  incompatibility = choice.incompatibility;
  if (incompatibility.empty()) {
    // A copy, since the file may lie on a mount from which nothing can be executed.
    const FileVersion version = image.begin_reading();
    code = Mapping::copy_of(target.code);
    image.end_reading(version);
    if (location.is_host()) code.make_executable();
  }

  for (const std::span<const std::byte> weights : contents.weights) {
    const plan::ProgramT* own =
        shards.empty() ? program.get() : program->job->other_ranks.at(shards.size() - 1).get();
    shards.push_back({own, weights, find_host_kernels(own->host_kernels, plugins)});
  }
  has_unverified_weights = checksums == Checksums::VerifyForOneRank && is_split();

  for (const auto& input : program->inputs) {
    if (input->is_state) {
      states.push_back(info_of(*input));
    } else if (input->default_offset < 0) {
      inputs.push_back(info_of(*input));
    }
  }
  for (const auto& output : program->outputs) {
    if (output->kind != plan::OutputKind::State) outputs.push_back(info_of(*output));
  }
  describe_compounds(program->compound_inputs, inputs);
  describe_compounds(program->compound_outputs, outputs);
  for (const std::string& text : program->strings) strings.intern(text);
  for (const auto& entry : program->metadata) metadata[entry->name] = entry->text;
}

void LoadedModel::verify_weights_of(const Shard& shard) const {
  if (!has_unverified_weights) return;
  verify_shard(image.mapping(), &shard - shards.data(), threads);
  has_unverified_weights = false;
}

LoadedModel::~LoadedModel() {
  for (const std::atomic<Executor*>& executor : idle) delete executor.load();
}

}  // namespace tenon
