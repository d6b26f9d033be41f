// If, Loop and Scan. Scan becomes a Loop.
#include "frontends/onnx/branches.h"
#include "frontends/onnx/compound_loop.h"
#include "frontends/onnx/forks.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// The counter and the condition have one element, at the rank that the body declares for them.
Shape shape_of_header(const GraphProto& body, std::size_t input, int64_t undeclared_rank) {
  const bool is_declared = input < body.inputs.size() && body.inputs[input].shape;
  return Shape(is_declared ? std::ssize(*body.inputs[input].shape) : undeclared_rank, 1);
}

Terms as_scan_outputs(Call& node, Terms results) {
  for (Term& result : results) result = with_highest_rank(node.scope(), result, "a scan output");
  return results;
}

/// Gives up unless it is known, after each iteration, whether there is another.
std::optional<Terms> unrolled(Builder& builder, int64_t trips, Terms carried, const Body& body) {
  std::vector<Terms> stacks;
  for (int64_t i = 0; i < trips; ++i) {
    const Iteration iteration = body(builder, i, carried);
    if (iteration.carried.size() != carried.size()) fail("the body must return each carried value");
    if (!iteration.proceed.is_constant() && i + 1 < trips) return std::nullopt;
    carried = iteration.carried;
    stacks.resize(iteration.collected.size());
    for (std::size_t k = 0; k < stacks.size(); ++k) {
      if (is_compound(iteration.collected[k])) fail("a scan output must be a tensor");
      stacks[k].push_back(iteration.collected[k]);
    }
    if (iteration.proceed == 0) break;
  }
  for (const Terms& items : stacks) carried.push_back(stack(items, 0));
  return carried;
}

/// A short loop is unrolled if a rank in its body would otherwise depend on the run.
Terms run_loop(Call& node, const Size& trips, const Terms& initial, const Body& body) {
  constexpr int64_t max_unrolled_trips = 32;
  Import& import = node.scope().import();
  const auto rolled = [&] { return CompoundLoop(node.builder(), trips, initial).run(body); };
  const bool is_short =
      trips.is_constant() && trips.constant() > 0 && trips.constant() <= max_unrolled_trips &&
      trips.constant() * std::ssize(node.graph("body").nodes) < import.nodes_left / 2;
  if (!is_short) return rolled();
  try {
    const Inside inside(import.short_loops);
    return rolled();
  } catch (const BetterUnrolled&) {
    std::optional<Terms> results = unrolled(node.builder(), trips.constant(), initial, body);
    return results ? *std::move(results) : rolled();
  }
}

Terms lift_loop(Call& node) {
  const GraphProto& graph = node.graph("body");
  const std::optional<Term> limit = node.optional_input(0);
  const std::optional<Term> condition = node.optional_input(1);
  Size trips = limit ? max(node.size(*limit), 0) : INT64_MAX;
  if (condition) trips = if_zero(node.size(cast(*condition, DType::Bool)), 0, trips);
  // The standard ignores the body's condition if the Loop has none. Without a limit either, nothing
  // else could end it.
  const bool may_stop_early = condition || !limit;
  const Shape counter_shape = shape_of_header(graph, 0, 0);
  const Shape condition_shape = shape_of_header(graph, 1, condition ? condition->rank() : 0);

  Terms initial;
  for (std::size_t i = 2; i < node.input_count(); ++i) initial.push_back(node.any_input(i));
  if (trips == 0 && node.output_count() <= initial.size()) return initial;
  return run_loop(
      node, trips, initial, [&](Builder& inner, const Size& counter, const Terms& carried) {
        // While the body runs, the condition is true.
        const Terms header{reshape({inner, inner.sizes(DType::I64, {}, {counter})}, counter_shape),
                           reshape({inner, inner.scalar(DType::Bool, 1)}, condition_shape)};
        const Terms results =
            import_subgraph(node.scope(), inner, graph, concatenated(header, carried), counter);
        if (results.empty()) fail("the body must return a condition");
        const Term goes_on = has_several_ranks(results[0])
                                 ? parts_of(results[0], kind_of(results[0]))[0]
                                 : results[0];
        const int64_t end = 1 + std::ssize(initial);
        return Iteration{part(results, 1, end), as_scan_outputs(node, part(results, end)),
                         may_stop_early ? read_sizes(node.scope(), reshape(goes_on, {}))[0] : 1};
      });
}

Term reversed_if(bool backward, const Term& x) { return backward ? reversed(x) : x; }

/// Entry `i` of an attribute that has one for each sequence, and is all zeros by default.
int64_t entry(Call& node, Text attribute, int64_t i) {
  const Ints values = node.integers(attribute, Ints(i + 1, 0));
  if (i >= std::ssize(values)) fail("attribute {} is too short", attribute);
  return values[i];
}

void require_one_length(Builder& builder, const Terms& sequences) {
  for (const Term& sequence : sequences) {
    const Size& length = sequences[0].size(0);
    builder.require({equals(sequence.size(0), length),
                     Message("the sequences have {} and {} items", length, sequence.size(0))});
  }
}

/// Runs the node's body along the first axis of `sequences`, and stacks what it collects there.
/// Its iterations are numbered from `first`.
Terms scan(Call& node, Builder& builder, const Terms& states, const Terms& sequences,
           const Size& first = 0) {
  require_one_length(builder, sequences);
  const GraphProto& graph = node.graph("body");
  return CompoundLoop(builder, sequences[0].size(0), states)
      .run([&](Builder& inner, const Size& counter, Terms arguments) {
        for (const Term& sequence : sequences)
          arguments.push_back(item({inner, sequence}, counter));
        const Terms outputs =
            import_subgraph(node.scope(), inner, graph, arguments, first + counter);
        return Iteration{part(outputs, 0, std::ssize(states)),
                         as_scan_outputs(node, part(outputs, std::ssize(states)))};
      });
}

int64_t count_states(Call& node, const Terms& inputs) {
  const int64_t scanned_count = node.integer("num_scan_inputs");
  if (scanned_count < 1 || scanned_count > std::ssize(inputs))
    fail("num_scan_inputs does not fit the inputs");
  return std::ssize(inputs) - scanned_count;
}

/// Before opset 9 every input has a batch axis, and each member of the batch may have its own
/// length.
Terms lift_batched_scan(Call& node) {
  const Terms inputs = node.inputs(1);
  const int64_t state_count = count_states(node, inputs);
  const std::optional<Term> lengths = node.optional_input(0);
  const Size longest = inputs[state_count].size(1);
  require_one_length(node.builder(), lengths ? concatenated(inputs, {*lengths}) : inputs);
  return CompoundLoop(node.builder(), inputs[0].size(0), {})
      .run([&](Builder& inner, const Size& member, const Terms&) {
        Terms items;
        for (const Term& input : inputs) items.push_back(item({inner, input}, member));
        Terms sequences = part(items, state_count);
        require_one_length(inner, sequences);
        const Size length =
            lengths ? max(read_sizes(node.scope(), item({inner, *lengths}, member))[0], 0)
                    : longest;
        for (int64_t i = 0; i < std::ssize(sequences); ++i) {
          sequences[i] =
              reversed_if(entry(node, "directions", i) != 0, slice(sequences[i], 0, 0, length));
        }
        Terms results = scan(node, inner, part(items, 0, state_count), sequences, member * longest);
        for (int64_t i = state_count; lengths && i < std::ssize(results); ++i) {
          results[i] = pad_axis(results[i], 0, 0, longest - length);
        }
        return Iteration{{}, results};
      });
}

Terms lift_scan(Call& node) {
  if (node.opset() < 9) return lift_batched_scan(node);
  const Terms inputs = node.inputs();
  const int64_t state_count = count_states(node, inputs);
  Terms sequences = part(inputs, state_count);
  for (int64_t i = 0; i < std::ssize(sequences); ++i) {
    sequences[i] = reversed_if(entry(node, "scan_input_directions", i) != 0,
                               move_axis(sequences[i], entry(node, "scan_input_axes", i), 0));
  }
  Terms results = scan(node, node.builder(), part(inputs, 0, state_count), sequences);
  for (int64_t i = 0; state_count + i < std::ssize(results); ++i) {
    Term& stacked = results[state_count + i];
    stacked = move_axis(reversed_if(entry(node, "scan_output_directions", i) != 0, stacked), 0,
                        entry(node, "scan_output_axes", i));
  }
  node.ignore({"scan_output_axes", "scan_output_directions"});
  return results;
}

}  // namespace

void add_control_flow_lifters(Lifters& lifters) {
  lifters.add("If", lift_if);
  lifters.add("Loop", lift_loop);
  lifters.add("Scan", lift_scan);
}

}  // namespace tenon::onnx
