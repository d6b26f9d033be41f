#include "compiler/emit_variant.h"

#include <algorithm>
#include <utility>

#include "compiler/emit_collective.h"
#include "compiler/size_program.h"
#include "compiler/step_results.h"
#include "ir/editing.h"
#include "ir/stored.h"
#include "ops/control_flow.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

template <class T>
T& append(std::vector<std::unique_ptr<T>>& tables) {
  return *tables.emplace_back(std::make_unique<T>());
}

template <class T>
T& create(std::unique_ptr<T>& table) {
  return *(table = std::make_unique<T>());
}

/// Of a table that is only looked into, the part that is picked. Of any other input, all.
Size bytes_read(const Node& step, std::size_t input) {
  const Size whole = step.input(input)->type.bytes();
  const auto picked = [&](const Node& reader, std::size_t operand) {
    const Role role = reader.op().role;
    const bool is_table = operand == 0 && (role == Role::Lookup || role == Role::Coordinates);
    return is_table ? min(whole, reader.output()->type.bytes()) : whole;
  };
  if (step.op().form != Form::Fused) return picked(step, input);
  Size total = 0;
  for (const Use& use : step.region().parameters()[input]->uses())
    total += picked(*use.user, use.operand);
  return min(whole, total);
}

class VariantEmitter {
 public:
  VariantEmitter(const Compilation& compilation, plan::ProgramT& program, Generator& code,
                 WeightPool& weights)
      : graph_(compilation.graph),
        memory_(compilation.memory),
        program_(program),
        code_(code),
        weights_(weights) {}

  EmittedVariant run(const onnx::Assumptions& assumptions) && {
    sizes_.emit_into(variant_.entry);
    const std::vector<Value*> parameters = graph_.body().parameters();
    for (int i = 0; i < std::ssize(parameters); ++i) emit_binding(i, *parameters[i]);
    known_at_entry_ = known_;
    for (const Condition& assumption : assumptions.expected)
      variant_.assumptions.push_back(sizes_.slot(assumption.violation));
    for (const Condition& assumption : assumptions.of_ranks)
      variant_.rank_assumptions.push_back(sizes_.slot(assumption.violation));

    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      const Value& value = *graph_.body().results()[i];
      plan::ResultT& result = append(variant_.results);
      result.is_early =
          std::ranges::all_of(value.shape(), [&](const Size& size) { return is_known(size); });
      result.swaps = memory_.buffer(&value).kind == Buffer::Kind::NextState;
      if (result.is_early) result.shape = sizes_.slots(value.shape());
    }
    emit_region(graph_.body(), create(variant_.body), [&] {
      for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
        variant_.results[i]->shape = sizes_.slots(graph_.body().results()[i]->shape());
      }
    });
    results_.emit(variant_, sizes_, [&](const Value* value) { return operand(value); });
    return std::move(emitted_);
  }

 private:
  int program_input(int graph_input) const {
    const std::string& name = graph_.inputs[graph_input].name;
    const auto found = std::ranges::find_if(program_.inputs,
                                            [&](const auto& input) { return input->name == name; });
    return static_cast<int>(found - program_.inputs.begin());
  }

  void emit_binding(int input, const Value& parameter) {
    plan::BindingT& binding = append(variant_.bindings);
    binding.input = program_input(input);
    binding.shape = sizes_.slots(parameter.shape());
    for (const Size& size : parameter.shape())
      binding.binds.push_back(!size.is_constant() && known_.insert(size.str()).second);
    if (const auto growth = memory_.growth.find(&parameter); growth != memory_.growth.end()) {
      binding.growing_axis = static_cast<int>(growth->second.axis);
      binding.needed = sizes_.slot(growth->second.needed);
      binding.capacity = sizes_.slot(growth->second.capacity);
      known_.insert(growth->second.capacity.str());
    }
  }

  bool is_known(const Size& size) const {
    std::set<std::string> symbols;
    collect_symbols(size, symbols);
    return std::ranges::all_of(symbols,
                               [&](const std::string& name) { return known_.contains(name); });
  }

  bool is_known(const Check& check) const {
    return is_known(check.condition.violation) &&
           std::ranges::all_of(check.message.pieces(), [&](const auto& piece) {
             return !std::holds_alternative<Size>(piece) || is_known(std::get<Size>(piece));
           });
  }

  /// Buffers are numbered as they are first used, which also puts the weights in the order of the
  /// steps.
  int buffer_number(int id) {
    const auto [entry, is_new] = buffer_numbers_.emplace(id, variant_.buffers.size());
    if (!is_new) return entry->second;
    const Buffer& buffer = memory_.buffers[id];
    using From = Buffer::Kind;
    using To = plan::BufferKind;
    switch (buffer.kind) {
      case From::Arena: variant_.buffers.emplace_back(0, To::Arena); break;
      case From::Heap: variant_.buffers.emplace_back(variant_.heap_count++, To::Heap); break;
      case From::Host: variant_.buffers.emplace_back(variant_.heap_count++, To::Host); break;
      case From::Constant:
        variant_.buffers.emplace_back(
            is_replaceable(buffer.owner)
                ? weights_.use_replaceable(number_of_replaceable(buffer.owner))
                : weights_.add(*constant_in(buffer.owner)),
            To::Weight);
        break;
      case From::Input: variant_.buffers.emplace_back(program_input(buffer.port), To::Input); break;
      case From::Output: variant_.buffers.emplace_back(buffer.port, To::Output); break;
      case From::State: variant_.buffers.emplace_back(program_input(buffer.port), To::State); break;
      case From::NextState:
        variant_.buffers.emplace_back(program_input(buffer.port), To::NextState);
        break;
    }
    return entry->second;
  }

  plan::Operand operand(const Value* value) {
    const Place& place = memory_.place(value);
    return {buffer_number(place.buffer),
            sizes_.slot(place.layout.offset * bytes_of(value->dtype()))};
  }

  /// `at_end` asks for the sizes that are needed once the region has run.
  void emit_region(const Region& region, plan::RegionT& emitted,
                   const std::function<void()>& at_end) {
    sizes_.open_region();
    std::vector<Check> waiting = region.checks();
    for (const Block& block : memory_.blocks.at(&region)) {
      plan::BlockT& out = append(emitted.blocks);
      out.arena = variant_.arena_count++;
      sizes_.emit_into(out.instructions);
      for (Check& check : std::exchange(waiting, {})) {
        if (is_known(check)) {
          emit_check(check, out);
        } else {
          waiting.push_back(std::move(check));
        }
      }
      emit_arenas(block, out);
      for (const Node* node : block.nodes) {
        emit_step(*node, out);
        sizes_.emit_into(out.instructions);
        for (const Size& symbol : node->binds()) known_.insert(symbol.str());
      }
    }
    at_end();
    sizes_.close_region();
  }

  void emit_arenas(const Block& block, plan::BlockT& out) {
    Ints ends;
    for (const Allocation& allocation : block.fixed) {
      int64_t start = 0;
      for (const int below : allocation.above) start = std::max(start, ends[below]);
      out.fixed_buffers.emplace_back(start, buffer_number(allocation.buffer));
      ends.push_back(checked_add(start, allocation.bytes.constant()));
      out.fixed_bytes = std::max(out.fixed_bytes, ends.back());
    }
    for (const Allocation& allocation : block.arena) {
      plan::AllocationT& entry = append(out.allocations);
      entry.buffer = buffer_number(allocation.buffer);
      entry.bytes = sizes_.slot(allocation.bytes);
      entry.above = allocation.above;
    }
  }

  void emit_check(const Check& check, plan::BlockT& block) {
    plan::CheckT& out = append(block.checks);
    out.violation = sizes_.slot(check.condition.violation);
    out.text.emplace_back();
    for (const Message::Piece& piece : check.message.pieces()) {
      if (const auto* size = std::get_if<Size>(&piece)) {
        out.values.push_back(sizes_.slot(*size));
        out.text.emplace_back();
      } else {
        out.text.back() += std::get<std::string>(piece);
      }
    }
  }

  void emit_step(const Node& node, plan::BlockT& block) {
    for (auto [entry, end] = awaited_.equal_range(&node); entry != end; ++entry) {
      plan::WaitStepT& wait = create(append(block.steps).wait);
      wait.request = entry->second->collective->request;
      wait.nodes = entry->second->nodes;
      emitted_.waits[wait.request] = emitted_.steps.size();
      launch_positions_.clear();
    }
    const Form form = node.op().form;
    if (memory_.is_kernel(node)) emit_kernel(node, create(append(block.steps).kernel));
    if (memory_.launches.contains(&node)) emit_stream(node, block);
    if (form == Form::ReadSizes) emit_read_sizes(node, create(append(block.steps).read_sizes));
    if (form == Form::If) emit_if(node, create(append(block.steps).branch));
    if (form == Form::Loop) emit_loop(node, create(append(block.steps).loop));
  }

  void emit_stream(const Node& node, plan::BlockT& block) {
    const QueuedLaunch& launch = memory_.launches.at(&node);
    plan::KernelStepT& step = *block.steps.back()->kernel;
    step.stream = launch.stream;
    for (const Node* earlier : launch.after) {
      if (launch_positions_.contains(earlier)) step.after.push_back(launch_positions_.at(earlier));
    }
    launch_positions_[&node] = static_cast<int>(block.steps.size()) - 1;
  }

  void emit_kernel(const Node& node, plan::KernelStepT& step) {
    std::vector<Layout> layouts;
    for (const Value* value : concatenated(node.inputs(), node.outputs())) {
      layouts.push_back(memory_.place(value).layout);
      step.operands.push_back(operand(value));
    }
    Size bytes_moved = 0;
    for (std::size_t i = 0; i < node.inputs().size(); ++i) bytes_moved += bytes_read(node, i);
    for (const Value* value : node.outputs()) bytes_moved += value->type.bytes();
    KernelCall call = emit_call(node, std::move(layouts), step);
    step.entry_point = static_cast<int64_t>(call.kernel);  // an offset only once it is linked
    step.sizes = sizes_.slots(call.sizes);
    step.tiles = sizes_.slot(call.tiles);
    step.work = sizes_.slot(call.work);
    step.scratch_bytes = sizes_.slot(call.scratch_bytes);
    step.errors = std::move(call.errors);
    if (const std::optional<Grid>& grid = call.grid) {
      plan::GridLaunchT& launch = create(step.grid);
      launch.symbol = grid->symbol;
      launch.threads = grid->threads;
      launch.shared_bytes = grid->shared_bytes;
      launch.cluster = grid->cluster;
      launch.starts_early = grid->starts_early;
    }
    step.kind = node.op().form == Form::Copy ? "copy" : call.kind;
    for (const Origin& origin : node.origins) {
      if (std::ranges::count(step.nodes, origin.name) == 0) step.nodes.push_back(origin.name);
    }
    step.flops = sizes_.slot(call.flops);
    step.bytes_moved = sizes_.slot(bytes_moved);
    for (std::size_t i = 0; i < node.output_count(); ++i) note_write(node, i, step);
    step.number = static_cast<int>(emitted_.steps.size());
    results_.add(node, [&](const Size& size) { return is_known(size); });
    emitted_.steps.emplace_back(&node, &step);
  }

  KernelCall emit_call(const Node& node, std::vector<Layout> layouts, plan::KernelStepT& step) {
    if (node.op().form == Form::Host) return emit_host_call(node, create(step.host));
    if (!is_collective(node)) return code_.add(node, std::move(layouts));
    step.collective = emit_collective(node, sizes_, known_at_entry_);
    step.collective->request = variant_.request_count++;
    awaited_.emplace(memory_.waits.at(&node), &step);
    return {.tiles = 1, .kind = kind_of_collective(node)};
  }

  KernelCall emit_host_call(const Node& node, plan::HostKernelCallT& call) {
    std::vector<std::string>& names = program_.host_kernels;
    call.kernel = static_cast<int>(std::ranges::find(names, node.op().host_kernel) - names.begin());
    if (call.kernel == std::ssize(names)) names.push_back(node.op().host_kernel);
    call.node = node.label();
    for (const Value* value : concatenated(node.inputs(), node.outputs())) {
      plan::HostOperandT& operand = append(call.operands);
      operand.dtype = static_cast<int>(value->dtype());
      operand.shape = sizes_.slots(value->shape());
    }
    for (const auto& [name, value] : node.attributes.entries()) {
      plan::HostAttributeT& attribute = append(call.attributes);
      attribute.name = name;
      if (const auto* size = std::get_if<Size>(&value)) attribute.integers = {sizes_.slot(*size)};
      if (const auto* sizes = std::get_if<Shape>(&value)) attribute.integers = sizes_.slots(*sizes);
      if (const auto* number = std::get_if<double>(&value)) attribute.number = *number;
      if (const auto* text = std::get_if<std::string>(&value)) attribute.text = *text;
      if (const auto* dtype = std::get_if<DType>(&value)) attribute.text = name_of(*dtype);
    }
    return {.tiles = node.output()->type.count(), .kind = "host"};
  }

  void note_write(const Node& node, std::size_t output, plan::KernelStepT& step) {
    const Value* result = node.output(output);
    const Buffer& buffer = memory_.buffer(result);
    step.overwrites_state |=
        buffer.kind == Buffer::Kind::State && !memory_.lies_in_spare_room(result);
    const bool is_on_demand =
        buffer.kind == Buffer::Kind::Heap || buffer.kind == Buffer::Kind::Host ||
        buffer.kind == Buffer::Kind::Output || buffer.kind == Buffer::Kind::NextState;
    if (!is_on_demand || node.op().form == Form::Update) return;

    // All of an output at once if its size is known by now, and otherwise as far as this step
    // writes.
    Index last = result->shape();
    for (Size& size : last) size += -1;
    const Size whole = buffer.owner->type.bytes();
    const Size written =
        (memory_.place(result).layout.address(last) + 1) * bytes_of(result->dtype());
    const int bytes =
        sizes_.slot(buffer.kind == Buffer::Kind::Output && is_known(whole) ? whole : written);
    if (output + 1 == node.output_count()) {
      step.reserve = bytes;
    } else {
      step.more_reserves.emplace_back(node.inputs().size() + output, bytes);
    }
  }

  void emit_read_sizes(const Node& node, plan::ReadSizesStepT& step) {
    step.operand = std::make_unique<plan::Operand>(operand(node.input()));
    step.dtype = static_cast<int>(node.input()->dtype());
    step.node = node.label();
    for (const Size& symbol : node.binds()) {
      step.symbols.emplace_back(symbol.range().min, symbol.range().max, sizes_.slot(symbol));
    }
  }

  /// Gives each symbol of `node` that is a dimension of `bound` its value from `given`.
  std::vector<plan::Pair> bindings(const Node& node, const std::vector<Value*>& bound,
                                   const std::vector<Value*>& given) {
    const std::span<const Size> symbols =
        node.binds().subspan(node.op().form == Form::Loop ? 1 : 0);
    std::vector<plan::Pair> pairs;
    for (std::size_t i = 0; i < bound.size(); ++i) {
      for (int64_t axis = 0; axis < bound[i]->rank(); ++axis) {
        const Size& size = bound[i]->shape()[axis];
        if (std::ranges::count(symbols, size) == 0) continue;
        const int to = sizes_.slot(size);
        pairs.emplace_back(to, sizes_.slot(given[i]->shape()[axis]));
      }
    }
    return pairs;
  }

  void emit_if(const Node& node, plan::IfStepT& step) {
    step.condition = sizes_.slot(node.attributes.size("condition"));
    for (const int side : {0, 1}) {
      const Region& branch = node.region(side);
      plan::RegionT& out = create(side == 0 ? step.then_region : step.else_region);
      emit_region(branch, out,
                  [&] { out.exit = bindings(node, node.outputs(), branch.results()); });
    }
  }

  void emit_growth(const Node& loop, plan::LoopStepT& step) {
    const std::vector<Value*> parameters = loop.region().parameters();
    sizes_.open_region();
    sizes_.emit_into(step.instructions);
    for (const Value* carried : parameters) {
      const auto found = memory_.growth.find(carried);
      if (found == memory_.growth.end()) continue;
      const auto& [axis, capacity, needed] = found->second;
      const Shape& shape = carried->shape();
      plan::GrowingT& growing = append(step.growing);
      growing.buffer = buffer_number(memory_.place(carried).buffer);
      growing.runs = sizes_.slot(product(part(shape, 0, axis)));
      growing.length = sizes_.slot(shape[axis]);
      growing.item_bytes = sizes_.slot(product(part(shape, axis + 1)) * bytes_of(carried->dtype()));
      growing.needed = sizes_.slot(needed);
      growing.capacity = sizes_.slot(capacity);
    }
    sizes_.close_region();
  }

  void emit_loop(const Node& node, plan::LoopStepT& step) {
    const Region& body = node.region();
    step.trips = sizes_.slot(node.attributes.size("trips"));
    step.counter = sizes_.slot(counter_of(node));
    step.entry = bindings(node, node.outputs(), node.inputs());
    const std::vector<Value*> parameters = body.parameters();
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const auto growth = memory_.growth.find(parameters[i]);
      if (growth == memory_.growth.end()) continue;
      const int capacity = sizes_.slot(growth->second.capacity);
      step.entry.emplace_back(capacity, sizes_.slot(node.input(i)->shape()[growth->second.axis]));
    }
    for (const Size& symbol : node.binds()) known_.insert(symbol.str());
    emit_growth(node, step);
    plan::RegionT& out = create(step.body);
    emit_region(body, out, [&] {
      step.proceed = sizes_.slot(node.attributes.size("proceed"));
      out.exit = bindings(node, node.outputs(), body.results());
    });
    emit_swaps(node, step);
  }

  /// Gives each carried value's buffer the memory that holds its next value.
  void emit_swaps(const Node& loop, plan::LoopStepT& step) {
    std::vector<int> next;
    for (const Value* value : loop.region().results()) next.push_back(memory_.place(value).buffer);
    for (std::size_t i = 0; i < next.size(); ++i) {
      const int current = memory_.place(loop.output(i)).buffer;
      const int source = next[i];
      if (current == source) continue;
      const int first = buffer_number(current);
      step.swaps.emplace_back(first, buffer_number(source));
      std::ranges::replace(next, current, source);
    }
  }

  const IrGraph& graph_;
  const MemoryPlan& memory_;
  plan::ProgramT& program_;
  Generator& code_;
  WeightPool& weights_;
  EmittedVariant emitted_{std::make_unique<plan::VariantT>(), {}, {}};
  plan::VariantT& variant_ = *emitted_.variant;
  SizeProgram sizes_{variant_.slots};
  StepResults results_{memory_};
  std::set<std::string> known_;  // the symbols that are bound by now
  std::set<std::string> known_at_entry_;
  std::multimap<const Node*, const plan::KernelStepT*> awaited_;  // by the node that waits
  std::unordered_map<int, int> buffer_numbers_;
  /// Each launch's place in its block. A wait for a collective orders all that came before it.
  std::map<const Node*, int> launch_positions_;
};

}  // namespace

EmittedVariant emit_variant(const Compilation& compilation, const onnx::Assumptions& assumptions,
                            plan::ProgramT& program, Generator& code, WeightPool& weights) {
  return VariantEmitter(compilation, program, code, weights).run(assumptions);
}

}  // namespace tenon
