// Runs a compiled model of one f32 input on zeros, and prints the position of its largest output.
// It links only the runtime, so it needs no LLVM.
//
//     classify resnet50.tenon
#include <tenon/runtime.h>

#include <algorithm>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 2) throw tenon::Error("usage: classify MODEL.tenon [PLUGIN.so...]");
  const tenon::Model model = tenon::load(argv[1], 0, {argv + 2, argv + argc});

  const tenon::TensorInfo& input = model.inputs().at(0);
  std::vector<std::int64_t> shape;
  std::size_t count = 1;
  for (const tenon::TensorInfo::Dimension& dimension : input.shape) {
    const auto* fixed = std::get_if<std::int64_t>(&dimension);
    count *= shape.emplace_back(fixed != nullptr ? *fixed : 1);
  }
  const std::vector<float> pixels(count);

  const tenon::Outputs outputs =
      model.run({{input.name, tenon::TensorView::of(pixels.data(), shape)}});
  const std::span<float> scores = outputs[0].values<float>();
  std::cout << std::ranges::max_element(scores) - scores.begin() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
