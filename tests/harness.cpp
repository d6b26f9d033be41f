#include "harness.h"

#include <cmath>
#include <random>
#include <sstream>

#include "backends/cpu/cpu_backend.h"
#include "compiler/assemble.h"
#include "compiler/definitions.h"
#include "ir/text_form.h"
#include "support/comparison.h"
#include "support/tensor_data.h"
#include "tenon/ir/builder.h"

namespace tenon::testing {
namespace {

void make_canonical(Region& region) {
  for (Node* node : region.nodes()) {
    node->origins.clear();
    for (Value* result : node->outputs()) result->name.clear();
    for (const auto& inner : node->regions()) {
      for (Value* parameter : inner->parameters()) parameter->name.clear();
      make_canonical(*inner);
    }
    for (Value* input : node->inputs()) {
      if (constant_in(input) != nullptr && input->uses().size() == 1)
        region.move(*input->producer(), *node);
    }
  }
}

std::string canonical_text(IrGraph& graph) {
  make_canonical(graph.body());
  for (GraphOutput& output : graph.outputs) output.name.clear();
  std::istringstream lines(print(graph));
  std::string text;
  for (std::string line; std::getline(lines, line);) {
    if (line.find(" require ") == std::string::npos) text += line + "\n";
  }
  return text;
}

}  // namespace

IrGraph graph_from(const std::string& body) { return parse("graph {" + body + "\n}", all_ops()); }

::testing::AssertionResult is_graph(IrGraph graph, const std::string& expected) {
  IrGraph other = graph_from(expected);
  const std::string got = canonical_text(graph);
  const std::string wanted = canonical_text(other);
  if (got == wanted) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "got " << got << "and not " << wanted;
}

::testing::AssertionResult rewrites(const std::vector<std::string>& stages,
                                    const std::string& start, const std::string& before,
                                    const std::string& after) {
  const Options options;
  Compilation compilation(graph_from(start + "\n" + before));
  const CpuBackend backend(CpuTarget::named("x86-64-v3"));
  Pipeline(options, backend, all_ops(), rules_for(options, backend)).run(compilation, stages);
  return is_graph(std::move(compilation.graph), start + "\n" + after);
}

::testing::AssertionResult leaves(const std::vector<std::string>& stages, const std::string& body) {
  return rewrites(stages, body, "", "");
}

Model compile_text(const std::string& body, const Options& options, const CpuTarget& target) {
  return compile_graph(graph_from(body), options, CpuBackend(target));
}

Tensor run(const Model& model, const std::vector<Tensor>& inputs) {
  Views views;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    views[model.inputs().at(i).name] = inputs[i].view();
  return model.run(views)[0];
}

Tensor random_tensor(const Ints& shape, DType dtype, unsigned seed) {
  Tensor tensor(dtype, shape);
  std::mt19937 generator(seed + tensor.size());
  std::uniform_real_distribution<double> uniform(-1, 1);
  for (int64_t i = 0; i < tensor.size(); ++i)
    set_number(tensor, i, uniform(generator) * (is_float(dtype) ? 1 : 4));
  return tensor;
}

Tensor tensor_of(DType dtype, const Ints& shape, const std::vector<double>& values) {
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) set_number(tensor, i, values.at(i));
  return tensor;
}

std::vector<double> values_in(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = number_at(tensor, i);
  return values;
}

::testing::AssertionResult is_close(const Tensor& got, const std::vector<double>& expected,
                                    double tolerance) {
  if (got.size() != std::ssize(expected)) {
    return ::testing::AssertionFailure() << got.size() << " elements, not " << expected.size();
  }
  const auto wide = [&](const std::vector<double>& values) {
    return tensor_of(DType::F64, got.shape(), values);
  };
  const auto mismatch = find_mismatch(wide(values_in(got)), wide(expected), tolerance, 1);
  return mismatch ? ::testing::AssertionFailure() << *mismatch : ::testing::AssertionSuccess();
}

std::string error_from(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

::testing::AssertionResult contains(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << '"' << part << "\" is not in: " << text;
}

Model EveryVectorWidth::compile(const std::string& body, const Options& options) {
  const CpuTarget shape = CpuTarget::named(GetParam());
  CpuTarget target = CpuTarget::named("native");
  target.vector_bytes = shape.vector_bytes;
  target.vector_registers = shape.vector_registers;
  target.l2_bytes = int64_t{64} << 10;  // so that small products already need several slabs
  return compile_text(body, options, target);
}

}  // namespace tenon::testing
