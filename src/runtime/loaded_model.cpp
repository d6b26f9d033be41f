#include "runtime/loaded_model.h"

#include <algorithm>
#include <set>

#include "runtime/compounds.h"
#include "runtime/executor.h"
#include "runtime/plugins.h"
#include "runtime/ports.h"
#include "runtime/replacement.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

const plan::ProgramT& program_of_shard(const plan::ProgramT& first, std::size_t shard) {
  return shard == 0 ? first : *first.job->other_ranks.at(shard - 1);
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
std::vector<std::span<const std::byte>> weights_of(const plan::ProgramT& program,
                                                   const FileContents& file, std::size_t shard) {
  const std::span<const std::byte> section = file.weights[shard];
  std::set<int64_t> own;
  add_weight_offsets(program, own);
  std::set<int64_t> all{std::ssize(section)};
  for (const TargetSections& any : file.targets)
    add_weight_offsets(program_of_shard(*any.program, shard), all);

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

/// Of two graphs' descriptions of one variable, it keeps the one with more fixed sizes.
void add_state(std::vector<TensorInfo>& states, const TensorInfo& state) {
  const auto known = std::ranges::find(states, state.name, &TensorInfo::name);
  if (known == states.end()) return states.push_back(state);
  const auto open_sizes = [](const TensorInfo& info) {
    return std::ranges::count(sizes_of(info, -1), -1);
  };
  if (open_sizes(state) < open_sizes(*known)) *known = state;
}

}  // namespace

std::byte* Shard::weight_at(std::int64_t offset) const {
  if (replaced && replaced->contains(offset)) return replaced->at(offset).data();
  return const_cast<std::byte*>(weights.data()) + offset;
}

LoadedModel::LoadedModel(ModelImage image, Checksums checksums, int threads,
                         const std::vector<std::string>& plugins)
    : LoadedModel(
          std::make_shared<const LoadedFile>(std::move(image), checksums, threads, plugins)) {}

LoadedModel::LoadedModel(std::shared_ptr<const LoadedFile> shared,
                         const plan::ProgramT* own_program,
                         const std::shared_ptr<const ReplacedWeights>& replaced)
    : file(std::move(shared)),
      image(file->image),
      program(own_program != nullptr ? own_program : file->choice.target->program.get()),
      incompatibility(file->choice.incompatibility),
      location(file->choice.location) {
  remaining_program = without_broken_variants(*program, *file, replaced);
  if (remaining_program) program = remaining_program.get();
  for (const std::span<const std::byte> weights : file->contents.weights) {
    const std::size_t number = shards.size();
    const plan::ProgramT& own = program_of_shard(*program, number);
    shards.push_back({&own, weights, find_host_kernels(own.host_kernels, file->plugins)});
    shards.back().replaced = replaced;
    if (!location.is_host()) shards.back().own_weights = weights_of(own, file->contents, number);
  }
  has_unverified_weights = file->checksums == Checksums::VerifyForOneRank && is_split();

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

  graph_names = {program->name};
  all_states = states;
  for (const auto& other : program->other_graphs) {
    other_graphs.push_back(std::make_unique<const LoadedModel>(file, other.get(), replaced));
    graph_names.push_back(other->name);
    for (const TensorInfo& state : other_graphs.back()->states) add_state(all_states, state);
  }
}

std::size_t LoadedModel::graph_named(std::string_view name) const {
  const auto found = std::ranges::find(graph_names, name);
  if (found != graph_names.end()) return found - graph_names.begin();
  fail("there is no graph {}; the model has {}", quote(name),
       graph_names[0].empty() ? "one, without a name" : join(graph_names, ", ", quote));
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
  verify_shard(image.mapping(), &shard - shards.data(), file->threads);
  has_unverified_weights = false;
}

std::shared_ptr<const ModelImage> LoadedModel::current_image() const {
  if (!shards[0].replaced) return {file, &image};
  const FileVersion version = image.begin_reading();
  auto copy = std::make_shared<const ModelImage>(copy_file(image.mapping(), *shards[0].replaced));
  image.end_reading(version);
  return copy;
}

const ModelImage& LoadedModel::keep_current_image() const {
  std::call_once(keeps_image, [&] { kept_image = current_image(); });
  return *kept_image;
}

LoadedModel::~LoadedModel() {
  for (const std::atomic<Executor*>& executor : idle) delete executor.load();
}

}  // namespace tenon
