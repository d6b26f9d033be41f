#include "compiler/report.h"

#include <nlohmann/json.hpp>

#include <ranges>

#include "compiler/arena_map.h"
#include "compiler/precision/description.h"
#include "compiler/typical_run.h"
#include "ir/editing.h"
#include "memory/partition.h"
#include "memory/placement.h"
#include "support/error.h"
#include "support/size_text.h"
#include "support/text.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

using Json = nlohmann::ordered_json;

Json figure(const Size& size) {
  return size.is_constant() ? Json(size.constant()) : Json(formula_of(size));
}

/// A formula comes with its typical value.
void set_figure(Json& item, const std::string& key, const Json& exact, int64_t typical) {
  item[key] = exact;
  if (exact.is_string()) item["typical_" + key] = typical;
}

/// The sum, over a plan's blocks, of the largest of each block's sizes.
void set_total(Json& item, const std::string& key, const Compilation& compilation,
               std::vector<Size> Block::* sizes, const SizeValues& values) {
  Size plain = 0;
  std::vector<std::string> undecided;
  int64_t typical = 0;
  for (const Region* region : all_regions(compilation.graph.body())) {
    for (const Block& block : compilation.memory.blocks.at(region)) {
      const std::vector<Size>& candidates = block.*sizes;
      if (candidates.empty()) continue;
      const int64_t largest = values(std::ranges::max(candidates, {}, std::cref(values)));
      typical += std::clamp<int64_t>(largest, 0, INT64_MAX - typical);
      if (candidates.size() == 1) {
        plain += candidates[0];
        continue;
      }
      undecided.push_back(
          "max(" + join(candidates, ", ", [](const Size& size) { return formula_of(size); }) + ")");
    }
  }
  if (!undecided.empty() && plain != 0) undecided.push_back(formula_of(plain));
  set_figure(item, key, undecided.empty() ? figure(plain) : Json(join(undecided, " + ")), typical);
}

Json describe_step(std::string_view kind, const Node& node, const plan::KernelStepT& step,
                   const TypicalRun& typical) {
  const Type& type = node.output()->type;
  const std::string dtype(name_of(type.dtype));
  Json entry = {{"kind", kind}, {"nodes", step.nodes}, {"result", dtype + formula_of(type.shape)}};
  if (const auto shape = typical.shortened(type.shape)) entry["typical_result"] = dtype + *shape;
  return entry;
}

/// Comes last, since only the figures tell whether any size depends on data.
void add_typical_sizes(Json& report, const TypicalRun& run) {
  const auto& from_data = run.values.guessed();
  if (run.inputs.empty() && from_data.empty()) return;
  Json& sizes = report["typical_sizes"] = {{"inputs", Json::object()}};
  for (const auto& [name, value] : run.inputs) sizes["inputs"][name] = value;
  if (!from_data.empty()) sizes["from_data"] = std::ranges::max(std::views::values(from_data));
}

bool is_on_host(const Value* value, const MemoryPlan& memory) {
  return memory.buffer(value).kind == Buffer::Kind::Host;
}

bool is_transfer(const Node& node, const MemoryPlan& memory) {
  return memory.copies.contains(&node) &&
         is_on_host(node.input(), memory) != is_on_host(node.output(), memory);
}

Json describe_copy(const Node& node, const MemoryPlan& memory, const SizeValues& values) {
  const Value& source = *node.input();
  Json copy = {{"value", node.output()->name.empty() ? source.name : node.output()->name}};
  const Size bytes = node.output()->type.bytes();
  set_figure(copy, "bytes", figure(bytes), values(bytes));
  if (node.op().is_packing) {
    copy["layout_change"] = true;
    copy["reason"] =
        fmt::format("{} needs this operand packed, and it is not a constant", node.label());
    return copy;
  }
  // Elements change their order where the strides of the two sides rank the axes differently.
  const auto order = [&](const Value* value) {
    const Layout& layout = memory.place(value).layout;
    Ints axes = iota(0, value->rank());
    std::erase_if(axes, [&](int64_t axis) { return value->shape()[axis] == 1; });
    std::ranges::stable_sort(axes, {},
                             [&](int64_t axis) { return -layout.strides[axis].typical(); });
    return axes;
  };
  copy["layout_change"] = order(&source) != order(node.output());
  copy["reason"] = memory.copies.at(&node);
  if (is_transfer(node, memory))
    copy["transfer"] = is_on_host(&source, memory) ? "to the device" : "to the host";
  return copy;
}

/// By buffer, the reason for a copy or a collective that uses it.
struct Traffic {
  std::map<int, std::string> copied_from;
  std::map<int, std::string> copied_into;
  std::map<int, std::string> exchanged;
};

Traffic find_traffic(const IrGraph& graph, const MemoryPlan& memory) {
  Traffic traffic;
  for (const Node* node : all_nodes(graph.body())) {
    if (is_collective(*node)) {
      for (const Value* value : {node->input(), node->output()})
        traffic.exchanged.emplace(memory.place(value).buffer, "; " + explain_binding(*node));
    }
    const auto copy = memory.copies.find(node);
    if (copy == memory.copies.end()) continue;
    traffic.copied_from.emplace(memory.place(node->input()).buffer, copy->second);
    traffic.copied_into.emplace(memory.place(node->output()).buffer, copy->second);
  }
  return traffic;
}

/// Strings are numbered on the way in and out, and a sequence's items are joined on the way in.
bool is_converted(const IrGraph& graph, const std::string& name, const Value& value) {
  return std::ranges::any_of(
      concatenated(graph.compound_inputs, graph.compound_outputs), [&](const CompoundPort& port) {
        return port.name == name && (value.dtype() == DType::StringId ||
                                     (value.producer() == nullptr && !port.table.empty()));
      });
}

Json describe_io(const Compilation& compilation, const TypicalRun& typical) {
  const IrGraph& graph = compilation.graph;
  const MemoryPlan& memory = compilation.memory;
  Traffic traffic = find_traffic(graph, memory);
  const std::string rebinding =
      memory.memories == Memories::One
          ? ""
          : " on the device; it is rebound in each run, since launch records hold its address";
  Json io = Json::array();
  const auto add = [&](const std::string& name, const Value* value, const auto& copies,
                       const std::string& otherwise) {
    const int buffer = memory.place(value).buffer;
    std::optional<std::string> why_copied;
    if (copies.contains(buffer)) why_copied = copies.at(buffer);
    if (is_converted(graph, name, *value)) why_copied = "it is converted at the door";
    io.push_back({{"name", name},
                  {"zero_copy", !why_copied},
                  {"reason", why_copied.value_or(otherwise + traffic.exchanged[buffer])}});
    if (const auto shape = typical.shortened(value->shape())) io.back()["typical_shape"] = *shape;
  };
  const std::vector<Value*> parameters = graph.body().parameters();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const bool is_state = memory.buffer(parameters[i]).kind == Buffer::Kind::State;
    add(graph.inputs[i].name, parameters[i], traffic.copied_from,
        is_state ? "the session keeps it, and kernels read it there"
                 : "kernels read the caller's memory" + rebinding);
  }
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    if (graph.outputs[i].kind == GraphOutput::Kind::State) continue;
    add(graph.outputs[i].name, graph.body().results()[i], traffic.copied_into,
        "kernels write the caller's memory" + rebinding);
  }
  return io;
}

Json describe_arena(const Compilation& compilation, const EmittedVariant& emitted,
                    const SizeValues& values) {
  std::vector<const Node*> steps;
  steps.reserve(emitted.steps.size());
  for (const auto& [node, step] : emitted.steps) steps.push_back(node);
  Json arena = Json::array();
  for (const Tenancy& buffer : map_arena(compilation.graph, compilation.memory, steps, values)) {
    arena.push_back({{"value", buffer.value},
                     {"first_step", buffer.first_step},
                     {"last_step", buffer.last_step},
                     {"offset", buffer.offset},
                     {"bytes", buffer.bytes}});
  }
  return arena;
}

Json describe_regions(const EmittedVariant& emitted) {
  Json regions = Json::array();
  for (std::size_t first = 0, end = 0; first < emitted.steps.size(); first = end) {
    const bool is_static = is_static_step(*emitted.steps[first].first);
    while (end < emitted.steps.size() && is_static_step(*emitted.steps[end].first) == is_static)
      ++end;
    regions.push_back({{"kind", is_static ? "static" : "dynamic"},
                       {"first_step", first},
                       {"steps", end - first}});
  }
  return regions;
}

Json describe_collectives(const EmittedVariant& emitted, const MemoryPlan& memory,
                          const SizeValues& values) {
  constexpr std::array binding_names{"plain", "persistent", "refreshed"};
  Json collectives = Json::array();
  for (std::size_t i = 0; i < emitted.steps.size(); ++i) {
    const auto& [node, step] = emitted.steps[i];
    if (!step->collective) continue;
    collectives.push_back(
        {{"kind", step->kind},
         {"step", i},
         {"wait_before_step", emitted.waits.at(step->collective->request)},
         {"in_place", memory.place(node->input()) == memory.place(node->output())},
         {"binding", binding_names.at(static_cast<int>(step->collective->binding))},
         {"uses_callers_arena", step->collective->binding != plan::AddressBinding::Persistent},
         {"reason", explain_binding(*node)}});
    const Size bytes = max(node->input()->type.count(), node->output()->type.count()) *
                       bytes_of(node->input()->dtype());
    set_figure(collectives.back(), "bytes", figure(bytes), values(bytes));
  }
  return collectives;
}

/// Says where each of `steps` runs, and returns the totals.
Json describe_placement(const Compilation& compilation, const EmittedVariant& emitted,
                        Json& steps) {
  const MemoryPlan& memory = compilation.memory;
  std::unordered_map<const Node*, std::size_t> numbers;
  std::size_t launches = 0;
  std::size_t transfers = 0;
  std::size_t events = 0;
  int streams = 1;
  for (const auto& [node, step] : emitted.steps) {
    Json& entry = steps[numbers.size()];
    numbers.emplace(node, numbers.size());
    entry["runs_on"] = runs_on_host(*node) ? "host" : "device";
    if (runs_on_host(*node)) continue;
    entry["stream"] = step->stream;
    entry["after"] = Json::array();
    if (const auto launch = memory.launches.find(node); launch != memory.launches.end()) {
      for (const Node* earlier : launch->second.after)
        entry["after"].push_back(numbers.at(earlier));
    }
    ++launches;
    transfers += is_transfer(*node, memory) ? 1 : 0;
    events += entry["after"].size();
    streams = std::max(streams, step->stream + 1);
  }
  const auto is_host_step = [](const Node* node) { return runs_on_host(*node); };
  return {{"device_steps", launches},
          {"host_steps", std::ranges::count_if(all_nodes(compilation.graph.body()), is_host_step)},
          {"transfers", transfers},
          {"streams", streams},
          {"events", events}};
}

}  // namespace

std::string make_report(const Compilation& compilation, std::span<const Condition> assumptions,
                        const EmittedVariant& emitted, const std::string& target,
                        const PrecisionPlan& precision, const plan::JobT* job,
                        const Ints& weight_bytes_by_rank) {
  const TypicalRun typical = typical_run_of(compilation.graph, assumptions);
  const SizeValues& values = typical.values;
  Json report = {{"target", target},
                 {"steps", Json::array()},
                 {"fusions", compilation.rewrites.fired},
                 {"near_misses", Json::array()},
                 {"copies", Json::array()},
                 {"io", describe_io(compilation, typical)},
                 {"regions", describe_regions(emitted)},
                 {"collectives", describe_collectives(emitted, compilation.memory, values)}};
  for (const auto& [node, step] : emitted.steps) {
    const bool is_copy = node->op().form == Form::Copy || node->op().is_packing;
    report["steps"].push_back(describe_step(is_copy ? "copy" : step->kind, *node, *step, typical));
    if (is_copy) report["copies"].push_back(describe_copy(*node, compilation.memory, values));
  }
  if (compilation.memory.memories == Memories::HostAndDevice) {
    Json totals = describe_placement(compilation, emitted, report["steps"]);
    report["placement"] = std::move(totals);
  }
  if (job != nullptr) report["ranks"] = job->ranks == 0 ? Json("any") : Json(job->ranks);
  for (const NearMiss& miss : compilation.rewrites.near_misses) {
    report["near_misses"].push_back(
        {{"rule", miss.rule}, {"node", miss.node}, {"reason", miss.refusal}});
  }
  report["precision"] = describe_precision(compilation, emitted, precision);
  Json& memory = report["memory"];
  set_total(memory, "arena_bytes", compilation, &Block::arena_bytes, values);
  set_total(memory, "lower_bound_bytes", compilation, &Block::lower_bound_bytes, values);
  memory["weight_bytes"] = std::ranges::max(weight_bytes_by_rank);
  memory["weight_bytes_by_rank"] = weight_bytes_by_rank;
  report["arena"] = describe_arena(compilation, emitted, values);
  add_typical_sizes(report, typical);
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tenon
