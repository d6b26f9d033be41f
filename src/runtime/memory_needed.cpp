#include "runtime/memory_needed.h"

#include "runtime/cpu/cpu_device.h"
#include "runtime/forecast.h"
#include "runtime/ports.h"
#include "runtime/variant_choice.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

void require_plain_inputs(const LoadedModel& file, const LoadedModel& graph,
                          const InputShapes& shapes) {
  for (const TensorInfo& input : graph.inputs) {
    if (!input.is_sequence && !input.is_optional && !input.key_dtype) continue;
    fail("input {} is {}, whose memory no shape describes", quote(input.name), type_text(input));
  }
  for (const auto& [name, shape] : shapes) {
    if (graph.find_input(name) || std::ranges::count(file.all_states, name, &TensorInfo::name) > 0)
      continue;
    fail("there is no input or state {}", quote(name));
  }
}

/// An input or a state as the run would find it, without its data. It is empty for a default, and
/// for state that starts as zeros.
std::optional<TensorView> imagined(const plan::InputT& input, const InputShapes& shapes) {
  TensorView view{static_cast<DType>(input.dtype)};
  if (const auto given = shapes.find(input.name); given != shapes.end()) {
    view.shape = given->second;
    check_declared_type(input, view);
  } else if (input.is_state && input.default_offset >= 0) {
    view.shape = input.default_shape;
  } else if (input.is_state || input.default_offset >= 0) {
    return std::nullopt;
  } else {
    view.shape = sizes_of(info_of(input), -1);
    if (!input.has_rank || std::ranges::count(view.shape, -1) > 0)
      fail("the shape of input {} is missing", quote(input.name));
  }
  return view;
}

MemoryNeeded needed_by_shard(const LoadedModel& file, std::size_t graph, std::size_t number,
                             const InputShapes& shapes) {
  const Shard& shard = file.graph(graph).shards[number];
  const plan::ProgramT& program = *shard.program;
  CpuDevice device(nullptr, {}, file.file->threads);
  Variables variables;
  for (std::size_t other = 0; other < file.graph_names.size(); ++other) {
    const Shard& holder = file.graph(other).shards[number];
    States states(file.image, holder, device, variables);
    for (std::size_t i = 0; i < holder.program->inputs.size(); ++i) {
      if (!holder.program->inputs[i]->is_state) continue;
      if (const std::optional<TensorView> view = imagined(*holder.program->inputs[i], shapes)) {
        states[i].shape = view->shape;
        states[i].has_value = true;
      }
    }
  }
  std::vector<std::optional<TensorView>> views(program.inputs.size());
  std::vector<const TensorView*> inputs;
  for (const auto& input : program.inputs) {
    std::optional<TensorView>& view = views[inputs.size()];
    if (!input->is_state) view = imagined(*input, shapes);
    inputs.push_back(view ? &*view : nullptr);
  }
  States states(file.image, shard, device, variables);
  states.start(inputs);
  const Extents extents(program);
  Sizes sizes(extents);
  const std::size_t variant = choose_variant(program, inputs, states, sizes);
  return Forecast(program, extents, device).of_run(variant, sizes, states).needed();
}

}  // namespace

MemoryNeeded memory_needed_by(const LoadedModel& file, std::size_t graph,
                              const InputShapes& shapes) {
  require_plain_inputs(file, file.graph(graph), shapes);
  MemoryNeeded most;
  for (std::size_t shard = 0; shard < file.shards.size(); ++shard) {
    const MemoryNeeded own = needed_by_shard(file, graph, shard, shapes);
    for (const auto figure : {&MemoryNeeded::arena_bytes, &MemoryNeeded::output_bytes,
                              &MemoryNeeded::state_bytes, &MemoryNeeded::pinned_bytes}) {
      most.*figure = std::max(most.*figure, own.*figure);
    }
    most.depends_on_data |= own.depends_on_data;
  }
  return most;
}

}  // namespace tenon
