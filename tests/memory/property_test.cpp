// Random graphs through the checker, against -O0, and with faults planted in their plans.
#include <cmath>
#include <deque>

#include "compiler/assemble.h"
#include "compiler/definitions.h"
#include "harness.h"
#include "memory/checker/checker.h"
#include "memory/liveness.h"
#include "memory/placement.h"
#include "memory/precedence.h"
#include "memory/random_graph.h"
#include "support/error.h"

namespace tenon::testing {
namespace {

const Registry& ops() {
  static const Registry registry = [] {
    Registry all = all_ops();
    all.op("Poison")
        .attribute("count", AttributeKind::Int)
        .infer([](Inference& in) { in.result(DType::F32, {in.attributes.size("count")}); })
        .element([](const Element&) { return Expr::number(DType::F32, NAN); });
    return all;
  }();
  return registry;
}

const Pipeline& pipeline() {
  static const Options options{.threads = 1};
  static const Pipeline shared(options, host_backend(), ops(), rules_for(options, host_backend()));
  return shared;
}

/// Calls `test` with `count` seeds. TENON_SEEDS=FIRST,COUNT asks for others.
void for_each_seed(unsigned count, const std::function<void(unsigned)>& test) {
  unsigned first = 0;
  if (const char* asked = std::getenv("TENON_SEEDS")) std::sscanf(asked, "%u,%u", &first, &count);
  for (unsigned seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    EXPECT_EQ(error_from([&] { test(seed); }), "no error");
  }
}

/// One graph in four is simplified and fused first. Each gets a random valid schedule.
Compilation planned_for(Memories memories, int streams, Copies copies, unsigned seed) {
  Compilation compilation(RandomGraph(ops(), seed).build());
  using Names = std::vector<std::string>;
  pipeline().run(compilation, seed % 4 == 0 ? Names{"dead_code", "cse", "simplify", "pack",
                                                    "fuse_epilogues", "fuse_loops"}
                                            : Names{"dead_code", "pack"});
  insert_copies(compilation.graph, memories);
  compilation.memory = assign_buffers(compilation.graph, copies, memories);
  schedule(compilation.graph, compilation.memory, Ordering::Random, seed);
  assign_streams(compilation.graph, compilation.memory, streams);
  pack_arenas(compilation.graph, compilation.memory, Reuse::WhenDead);
  return compilation;
}

Compilation planned(unsigned seed) {
  return planned_for(Memories::One, 1, Copies::Eliminate, seed);
}

/// For a device with two to six streams. One graph in seven keeps all its copies.
Compilation planned_for_device(unsigned seed) {
  return planned_for(Memories::HostAndDevice, static_cast<int>(2 + seed % 5),
                     seed % 7 == 0 ? Copies::Keep : Copies::Eliminate, seed);
}

/// Puts the launches among `nodes` in a random order that their streams and events allow.
void interleave_streams(std::span<Node*> nodes, const MemoryPlan& plan, std::mt19937& generator) {
  std::map<int, std::deque<Node*>> queues;
  std::set<const Node*> unfinished;
  for (Node* node : nodes) {
    if (!plan.launches.contains(node)) continue;
    queues[plan.launches.at(node).stream].push_back(node);
    unfinished.insert(node);
  }
  const auto is_unfinished = [&](const Node* node) { return unfinished.contains(node); };
  for (Node*& node : nodes) {
    if (!plan.launches.contains(node)) continue;
    std::vector<std::deque<Node*>*> ready;
    for (auto& [stream, queue] : queues) {
      if (!queue.empty() && std::ranges::none_of(plan.launches.at(queue[0]).after, is_unfinished))
        ready.push_back(&queue);
    }
    std::deque<Node*>& chosen = *ready.at(generator() % ready.size());
    unfinished.erase(node = chosen.front());
    chosen.pop_front();
  }
}

/// Turns a device's plan into one that a CPU can run, in one of the orders that a device may take.
void serialise(Compilation& compilation, unsigned seed) {
  MemoryPlan& plan = compilation.memory;
  std::mt19937 generator(seed);
  for (const Region* region : all_regions(compilation.graph.body())) {
    for (Block& block : plan.blocks.at(region)) {
      auto first = block.nodes.begin();
      for (auto end = first; end != block.nodes.end(); ++end) {
        const Form form = (*end)->op().form;
        if (runs_on_host(**end) || (*end)->op().is_control_flow() || form == Form::Yield)
          interleave_streams({std::exchange(first, end), end}, plan, generator);
      }
    }
  }
  plan.launches.clear();
  for (Buffer& buffer : plan.buffers) {
    if (buffer.kind == Buffer::Kind::Host) buffer.kind = Buffer::Kind::Heap;
  }
}

/// Adds steps that fill each arena buffer with NaN before its first use and after its last.
void poison_dead_buffers(Compilation& compilation) {
  MemoryPlan& plan = compilation.memory;
  const Liveness liveness(compilation.graph, plan);
  for (Region* region : all_regions(compilation.graph.body())) {
    std::map<int, int> uses_left;
    for (const Node* node : region->nodes()) {
      for (const int buffer : liveness.touched(node)) ++uses_left[buffer];
    }
    std::set<int> started;
    for (Block& block : plan.blocks.at(region)) {
      const auto poison = [&](int buffer) {
        const Size count = floor_div(liveness.bytes(buffer), 4);
        Node& step =
            Builder(compilation.graph, region->yield()).node("Poison", {}, {{"count", count}});
        plan.places[step.output()] = {buffer, Layout::dense({count})};
        block.nodes.push_back(&step);
      };
      for (Node* node : std::exchange(block.nodes, {})) {
        for (const int buffer : liveness.touched(node)) {
          if (started.insert(buffer).second) poison(buffer);
        }
        block.nodes.push_back(node);
        for (const int buffer : liveness.touched(node)) {
          if (--uses_left[buffer] == 0) poison(buffer);
        }
      }
    }
  }
}

Model assembled(Compilation compilation) {
  std::vector<Variant> variants;
  variants.push_back({std::move(compilation), {}});
  return assemble(std::move(variants), pipeline());
}

/// The graph at -O0, with every output returned and no input given away.
Model oracle(unsigned seed) {
  IrGraph graph = RandomGraph(ops(), seed).build();
  for (GraphInput& input : graph.inputs) input.donated = false;
  for (GraphOutput& output : graph.outputs) output = {output.name};
  return compile_graph(std::move(graph), {.threads = 1, .opt_level = 0}, host_backend());
}

using Tensors = std::map<std::string, Tensor>;

Tensors random_inputs(const IrGraph& graph, std::mt19937& generator) {
  const int64_t symbolic_size = 2 + static_cast<int64_t>(generator() % 4);
  Tensors inputs;
  for (const Value* parameter : graph.body().parameters()) {
    Ints shape;
    for (const Size& size : parameter->shape()) {
      shape.push_back(size.is_constant() ? size.constant() : symbolic_size);
    }
    std::vector<double> values(shape[0] * shape[1]);
    for (double& value : values) value = generator() % (is_float(parameter->dtype()) ? 99 : 2);
    inputs[parameter->name] = tensor_of(parameter->dtype(), shape, values);
  }
  return inputs;
}

Views views_of(const Tensors& tensors) {
  Views views;
  for (const auto& [name, tensor] : tensors) views[name] = tensor.view();
  return views;
}

::testing::AssertionResult is_same(const Tensor& got, const Tensor& expected) {
  if (got.shape() != expected.shape()) return ::testing::AssertionFailure() << "the shapes differ";
  return is_close(got, values_in(expected), 0);
}

/// Several runs of one session, with the oracle's state fed back by hand.
void compare_with_oracle(unsigned seed, const Model& model) {
  const IrGraph graph = RandomGraph(ops(), seed).build();
  const Model plain = oracle(seed);
  Session session = model.session();
  std::mt19937 generator(seed);
  Tensors state;
  for (int run = 0; run < 5; ++run) {
    Tensors inputs = random_inputs(graph, generator);
    for (const TensorInfo& kept : model.states()) {
      if (run == 0) session.set_state(kept.name, (state[kept.name] = inputs[kept.name]).view());
      inputs[kept.name] = state[kept.name];
    }
    const Outputs expected = plain.run(views_of(inputs));
    Tensors given;
    for (const auto& [name, tensor] : inputs) {
      if (!state.contains(name)) given[name] = Tensor::copy_of(tensor.view());
    }
    const Outputs got = session.run(views_of(given));

    for (const GraphOutput& output : graph.outputs) {
      const std::string home = output.input < 0 ? "" : graph.inputs[output.input].name;
      const bool is_state = output.kind == GraphOutput::Kind::State;
      const Tensor result = home.empty() ? got[output.name]
                            : is_state   ? session.state(home)
                                         : given[home];
      ASSERT_TRUE(is_same(result, expected[output.name])) << output.name << " in run " << run;
      if (is_state) state[home] = expected[output.name];
      given.erase(home);
    }
    for (const GraphInput& input : graph.inputs) {
      if (input.donated || !given.contains(input.name)) continue;
      ASSERT_TRUE(is_same(given[input.name], inputs[input.name])) << input.name << " has changed";
    }
  }
}

TEST(RandomGraphs, PassTheChecker) {
  for_each_seed(2000, [](unsigned seed) {
    const Compilation compilation = planned(seed);
    check_plan(compilation.graph, compilation.memory);
  });
}

TEST(RandomGraphs, TheCheckerAcceptsRarePlansThatAreSound) {
  // A value that is reversed twice where it lies in a Concat, and two that a Loop carries in parts
  // of one buffer outside the arena.
  for (const unsigned seed : {2778, 21618}) {
    Compilation compilation = planned(seed);
    check_plan(compilation.graph, compilation.memory);
    compare_with_oracle(seed, assembled(std::move(compilation)));
  }
}

TEST(RandomGraphs, PassTheCheckerWithEveryCopyKept) {
  for_each_seed(500, [](unsigned seed) {
    Compilation compilation(RandomGraph(ops(), seed).build());
    const Options options{.opt_level = 0};
    Pipeline(options, host_backend(), ops(), rules_for(options, host_backend())).run(compilation);
  });
}

TEST(RandomGraphs, AgreeWithO0UnderRandomSchedulesWithDeadBuffersPoisoned) {
  for_each_seed(300, [](unsigned seed) {
    Compilation compilation = planned(seed);
    check_plan(compilation.graph, compilation.memory);
    poison_dead_buffers(compilation);
    compare_with_oracle(seed, assembled(std::move(compilation)));
  });
}

TEST(RandomGraphs, PassTheCheckerOnADevice) {
  for_each_seed(2000, [](unsigned seed) {
    const Compilation compilation = planned_for_device(seed);
    check_plan(compilation.graph, compilation.memory);
  });
}

TEST(RandomGraphs, AgreeWithO0InAnyOrderThatTheStreamsAllow) {
  for_each_seed(100, [](unsigned seed) {
    Compilation compilation = planned_for_device(seed);
    serialise(compilation, seed);
    compare_with_oracle(seed, assembled(std::move(compilation)));
  });
}

// It needs a driver. CTest gives it the simulator.
TEST(OnAGpu, RandomGraphsAgreeWithTheCpu) {
  if (error_from([] { backends_for("cuda"); }) != "no error") GTEST_SKIP() << "there is no GPU";
  const auto gpu = std::move(backends_for("cuda")[0]);
  for_each_seed(200, [&](unsigned seed) {
    const Options options{.opt_level = seed % 7 == 0 ? 0 : 2};
    compare_with_oracle(seed, compile_graph(RandomGraph(ops(), seed).build(), options, *gpu));
  });
}

/// `plant` spoils a plan if it finds a way to, and `check` must then refuse it with `complaint`.
void expect_all_caught(bool (*plant)(Compilation&),
                       void (*check)(const IrGraph&, const MemoryPlan&),
                       const std::vector<std::string>& complaints,
                       Compilation (*plan)(unsigned) = planned) {
  int planted = 0;
  for_each_seed(700, [&](unsigned seed) {
    Compilation compilation = plan(seed);
    if (!plant(compilation)) return;
    ++planted;
    const std::string error = error_from([&] { check(compilation.graph, compilation.memory); });
    EXPECT_TRUE(std::ranges::any_of(complaints, [&](const auto& c) {
      return error.find(c) != std::string::npos;
    })) << error;
  });
  EXPECT_GE(planted, 30);
  ::testing::Test::RecordProperty("planted", planted);
}

/// Moves `second`, with all that it waits for, ahead of `first`, if only their edge forbade that.
bool overtake(IrGraph& graph, Node& first, Node& second) {
  const std::vector<Node*> edges = second.after;
  std::erase(second.after, &first);
  Precedence precedence(graph);
  if (!precedence.try_order(&second, &first)) {
    second.after = edges;
    return false;
  }
  Region& region = *first.parent();
  for (Node* node : part(precedence.order(region), 0, -1)) region.move(*node, region.yield());
  return true;
}

bool drop_control_edge(Compilation& compilation) {
  const MemoryPlan& plan = compilation.memory;
  for (Node* writer : all_nodes(compilation.graph.body())) {
    if (!plan.is_kernel(*writer)) continue;
    for (Node* reader : std::vector(writer->after)) {
      const auto is_victim = [&](const Value* value) {
        return plan.place(value) == plan.place(writer->output());
      };
      if (plan.is_kernel(*reader) && std::ranges::any_of(reader->inputs(), is_victim) &&
          overtake(compilation.graph, *reader, *writer)) {
        return true;
      }
    }
  }
  return false;
}

bool overlap_live_buffers(Compilation& compilation) {
  for (const Region* region : all_regions(compilation.graph.body())) {
    for (Block& block : compilation.memory.blocks.at(region)) {
      for (Allocation& allocation : block.arena.size() > 1 ? block.arena : block.fixed) {
        if (!std::exchange(allocation.above, {}).empty()) return true;
      }
    }
  }
  return false;
}

/// Whether the caller or a later step will see it if `writer` changes `value`.
bool is_needed_after(const Value* value, const Node& writer, const MemoryPlan& plan) {
  const std::vector<Node*> nodes = writer.parent()->nodes();
  return !plan.buffer(value).writable ||
         std::any_of(std::ranges::find(nodes, &writer) + 1, nodes.end(), [&](const Node* later) {
           return plan.is_kernel(*later) && std::ranges::count(later->inputs(), value) != 0;
         });
}

bool remove_needed_copy(Compilation& compilation) {
  MemoryPlan& plan = compilation.memory;
  for (const Node* writer : all_nodes(compilation.graph.body())) {
    if (writer->op().form != Form::Update) continue;
    const Node* copy = writer->input()->producer();
    const Place source = plan.place(copy->input());
    const Place result = plan.place(copy->output());
    if (!plan.is_kernel(*copy) || source.layout != result.layout ||
        !is_needed_after(copy->input(), *writer, plan)) {
      continue;
    }
    plan.copies.erase(copy);
    for (auto& [value, place] : plan.places) {
      if (place.buffer == result.buffer) place.buffer = source.buffer;
    }
    return true;
  }
  return false;
}

bool drop_event_for_operand(Compilation& compilation) {
  for (const Node* node : all_nodes(compilation.graph.body())) {
    const auto launch = compilation.memory.launches.find(node);
    if (launch == compilation.memory.launches.end()) continue;
    for (const Value* operand : node->inputs()) {
      if (std::erase(launch->second.after, operand->producer()) != 0) return true;
    }
  }
  return false;
}

/// Whether two launches that may run together use different buffers that both start the arena.
bool collide(const Block& block, const std::vector<Allocation>& arena, const MemoryPlan& plan) {
  std::set<int> lowest;
  for (const Allocation& allocation : arena) {
    if (allocation.above.empty()) lowest.insert(allocation.buffer);
  }
  bool found = false;
  for_each_overlap(block, plan, [&](const Node& earlier, const Node& later) {
    const int written = plan.place(later.output()).buffer;
    for (const Value* value : concatenated(earlier.inputs(), earlier.outputs())) {
      const int used = plan.place(value).buffer;
      found = found || (used != written && lowest.contains(used) && lowest.contains(written));
    }
  });
  return found;
}

/// Packs the arenas again, as if each launch ended before the next began.
bool pack_for_one_stream(Compilation& compilation) {
  MemoryPlan& plan = compilation.memory;
  for (auto& [node, launch] : plan.launches) launch.overlaps_until = node;
  pack_arenas(compilation.graph, plan, Reuse::WhenDead);
  for (const auto& [region, blocks] : plan.blocks) {
    for (const Block& block : blocks) {
      if (collide(block, block.fixed, plan) || collide(block, block.arena, plan)) return true;
    }
  }
  return false;
}

bool leave_host_buffer_on_device(Compilation& compilation) {
  for (const Node* node : all_nodes(compilation.graph.body())) {
    if (!runs_on_host(*node)) continue;
    MemoryPlan& plan = compilation.memory;
    const Value* used = node->output_count() > 0 ? node->output() : node->input();
    plan.buffers[plan.place(used).buffer].kind = Buffer::Kind::Heap;
    return true;
  }
  return false;
}

bool move_kernel_operand_to_host(Compilation& compilation) {
  for (const Node* node : all_nodes(compilation.graph.body())) {
    if (node->op().form != Form::Update) continue;
    MemoryPlan& plan = compilation.memory;
    plan.buffers[plan.place(node->input()).buffer].kind = Buffer::Kind::Host;
    return true;
  }
  return false;
}

TEST(PlantedFaults, ADroppedEventIsCaught) {
  expect_all_caught(drop_event_for_operand, check_streams, {"may write memory while"},
                    planned_for_device);
}

TEST(PlantedFaults, ReusingRoomAcrossStreamsIsCaught) {
  expect_all_caught(pack_for_one_stream, check_arenas, {"may overlap another live one"},
                    planned_for_device);
}

TEST(PlantedFaults, AHostStepOnTheDevicesMemoryIsCaught) {
  expect_all_caught(leave_host_buffer_on_device, check_plan, {"uses the device's memory"},
                    planned_for_device);
}

TEST(PlantedFaults, AKernelOnTheHostsMemoryIsCaught) {
  expect_all_caught(move_kernel_operand_to_host, check_reach, {"uses the host's memory"},
                    planned_for_device);
}

TEST(PlantedFaults, ADroppedControlEdgeIsCaught) {
  expect_all_caught(drop_control_edge, check_contents, {"has overwritten"});
}

TEST(PlantedFaults, OverlappingLiveBuffersAreCaught) {
  expect_all_caught(overlap_live_buffers, check_plan, {"may overlap another live one"});
}

TEST(PlantedFaults, AMissingCopyIsCaught) {
  expect_all_caught(remove_needed_copy, check_plan,
                    {"has overwritten", "writes a constant or the caller's input",
                     "overwrites an operand while it reads it"});
}

}  // namespace
}  // namespace tenon::testing
