// Trains a small network with one graph, and predicts with another. They share the weights, which
// are variables. The task is to tell whether a point lies inside a circle.
//
//     train [STATE_FILE]
#include <tenon/tenon.h>

#include <iostream>
#include <random>

namespace {

using tenon::DType;
using tenon::Graph;
using tenon::TensorView;
using Value = Graph::Value;

constexpr std::int64_t width = 16;
constexpr std::int64_t batch = 64;
constexpr int steps = 2000;
constexpr double learning_rate = 1;

std::vector<float> uniform(std::int64_t count, std::mt19937& random) {
  std::vector<float> numbers(count);
  for (float& number : numbers) number = std::uniform_real_distribution<float>(-1, 1)(random);
  return numbers;
}

struct Network {
  Value x, w1, b1, w2, b2, hidden, probability;
};

/// The same seed gives each graph the same initial weights.
Network add_network(Graph& graph) {
  std::mt19937 random(1);  // NOLINT(cert-msc*)
  const auto weight = [&](const std::string& name, std::int64_t rows, std::int64_t columns) {
    return graph.variable(name,
                          TensorView::of(uniform(rows * columns, random).data(), {rows, columns}));
  };
  const Value x = graph.input("x", DType::F32, {"batch", 2});
  const Value w1 = weight("w1", 2, width);
  const Value b1 = weight("b1", 1, width);
  const Value w2 = weight("w2", width, 1);
  const Value b2 = weight("b2", 1, 1);
  const Value hidden = graph.op("Tanh", {graph.op("Gemm", {x, w1, b1})});
  return {x, w1, b1, w2, b2, hidden, graph.op("Sigmoid", {graph.op("Gemm", {hidden, w2, b2})})};
}

/// One step of gradient descent on the cross-entropy.
Graph training_graph() {
  Graph graph;
  const Network net = add_network(graph);
  const Value error = net.probability - graph.input("label", DType::F32, {"batch", 1});
  graph.output("squared_error", graph.op("ReduceMean", {error * error}, {{"keepdims", 0}}));

  const Value outer = error * (learning_rate / batch);
  // This reads w2 before it is assigned, and so sees the weights of the forward pass.
  const Value inner =
      graph.op("Gemm", {outer, net.w2}, {{"transB", 1}}) * (1 - net.hidden * net.hidden);
  graph.assign(net.w2, net.w2 - graph.op("Gemm", {net.hidden, outer}, {{"transA", 1}}));
  graph.assign(net.b2, net.b2 - graph.op("ReduceSum", {outer, {0}}));
  graph.assign(net.w1, net.w1 - graph.op("Gemm", {net.x, inner}, {{"transA", 1}}));
  graph.assign(net.b1, net.b1 - graph.op("ReduceSum", {inner, {0}}));
  return graph;
}

Graph predicting_graph() {
  Graph graph;
  graph.output("inside", add_network(graph).probability > 0.5);
  return graph;
}

std::vector<float> labels_of(const std::vector<float>& points) {
  std::vector<float> labels;
  for (std::size_t i = 0; i < points.size(); i += 2)
    labels.push_back(points[i] * points[i] + points[i + 1] * points[i + 1] < 0.6F ? 1 : 0);
  return labels;
}

double accuracy(tenon::Session& session, const std::vector<float>& points) {
  const std::vector<float> labels = labels_of(points);
  const tenon::Views inputs{{"x", TensorView::of(points.data(), {std::ssize(labels), 2})}};
  const tenon::Outputs outputs = session.run(inputs, {}, {.graph = "predict"});
  const std::span<bool> inside = outputs["inside"].values<bool>();
  double right = 0;
  for (std::size_t i = 0; i < labels.size(); ++i) right += inside[i] == (labels[i] != 0) ? 1 : 0;
  return right / static_cast<double>(labels.size());
}

}  // namespace

int main(int argc, char** argv) try {
  const tenon::Model model =
      tenon::compile({{"train", training_graph()}, {"predict", predicting_graph()}});
  tenon::Session session = model.session();

  std::mt19937 random(2);  // NOLINT(cert-msc*)
  const std::vector<float> held_out = uniform(2000, random);
  std::cout << "accuracy before: " << accuracy(session, held_out) << '\n';
  for (int step = 0; step < steps; ++step) {
    const std::vector<float> points = uniform(2 * batch, random);
    const std::vector<float> labels = labels_of(points);
    const tenon::Views inputs{{"x", TensorView::of(points.data(), {batch, 2})},
                              {"label", TensorView::of(labels.data(), {batch, 1})}};
    session.run(inputs, {}, {.graph = "train"});
  }
  std::cout << "accuracy after: " << accuracy(session, held_out) << '\n';
  if (argc > 1) session.save_state(argv[1]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
