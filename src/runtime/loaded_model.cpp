#include "runtime/loaded_model.h"

#include <algorithm>
#include <set>

#include "runtime/compounds.h"
#include "runtime/cpu/job_board.h"
#include "runtime/executor.h"
#include "runtime/plugins.h"
#include "runtime/ports.h"
#include "runtime/target_choice.h"
#include "support/error.h"
#include "support/host.h"

namespace tenon {
namespace {

const plan::ProgramT& program_of_shard(const TargetSections& target, std::size_t shard) {
  return shard == 0 ? *target.program : *target.program->job->other_ranks.at(shard - 1);
}

void add_weight_offsets(const plan::ProgramT& program, std::set<int64_t>& offsets) {
  for (const auto& input : program.inputs) {
    if (input->default_offset >= 0) offsets.insert(input->default_offset);
  }
  for (const auto& variant : program.variants) {
    for (const plan::Buffer& buffer : variant->buffers) {
      if (buffer.kind() == plan::BufferKind::Weight) offsets.insert(buffer.where());
    }
  }
}

/// The targets share one section, in which each weight ends where the next begins.
std::vector<std::span<const std::byte>> weights_of(const TargetSections& target,
                                                   const FileContents& file, std::size_t shard) {
  const std::span<const std::byte> section = file.weights[shard];
  std::set<int64_t> own;
  add_weight_offsets(program_of_shard(target, shard), own);
  std::set<int64_t> all{std::ssize(section)};
  for (const TargetSections& any : file.targets)
    add_weight_offsets(program_of_shard(any, shard), all);

  std::vector<std::span<const std::byte>> parts;
  for (const int64_t offset : own) {
    if (offset == std::ssize(section)) break;  // it is empty
    const std::byte* begin = section.data() + offset;
    if (!parts.empty() && parts.back().data() + parts.back().size() == begin) {
      begin = parts.back().data();
      parts.pop_back();
    }
    parts.emplace_back(begin, section.data() + *all.upper_bound(offset));
  }
  return parts;
}

}  // namespace

LoadedModel::LoadedModel(ModelImage bytes, Checksums checksums, int requested_threads,
                         const std::vector<std::string>& plugins)
    : image(std::move(bytes)),
      threads(
          std::min(requested_threads == 0 ? available_cpus() : requested_threads, max_team_size)),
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
    const std::size_t number = shards.size();
    const plan::ProgramT& own = program_of_shard(target, number);
    shards.push_back({&own, weights, find_host_kernels(own.host_kernels, plugins)});
    if (!location.is_host()) shards.back().own_weights = weights_of(target, contents, number);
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
  describe_compounds(*program, inputs, outputs);
  for (const std::string& text : program->strings) strings.intern(text);
  for (const auto& entry : program->metadata) metadata[entry->name] = entry->text;
}

std::optional<TensorInfo> LoadedModel::find_input(std::string_view name) const {
  const auto listed = std::ranges::find(inputs, name, &TensorInfo::name);
  if (listed != inputs.end()) return *listed;
  for (const auto& input : program->inputs) {
    if (input->name != name) continue;
    TensorInfo info = info_of(*input);
    if (info.dtype == DType::StringId) info.dtype = DType::String;
    return info;
  }
  return std::nullopt;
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
