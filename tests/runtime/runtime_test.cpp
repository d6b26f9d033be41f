#include "compiler/assemble.h"
#include "harness.h"

namespace tenon::testing {
namespace {

constexpr const char* scaled = R"(input %x: f32[n,3]
  %w = Constant() {value = f32[3](1, 2, 3)}
  %y = Mul(%x, %w)
  output %y)";

std::vector<std::byte> file_of(const Model& model) {
  return {model.bytes().begin(), model.bytes().end()};
}

TEST(Runtime, RunsASavedModelOnTheCallersMemory) {
  const Model model = load(file_of(compile_text(scaled)));
  const std::vector<float> x{1, 1, 1, 2, 2, 2};
  std::vector<float> y(6);
  const Outputs outputs = model.run({{"x", TensorView::of(x.data(), {2, 3})}},
                                    {{"y", TensorView::of(y.data(), {2, 3})}});
  EXPECT_EQ(y, (std::vector<float>{1, 2, 3, 2, 4, 6}));
  EXPECT_EQ(outputs["y"].values<float>().data(), y.data());
}

TEST(Runtime, ASequenceOfStringsOutlivesTheCallersText) {
  IrGraph graph = graph_from(R"(input %x: str[n]
    input %rows: i64[m,10]
    output %x as "y"
    output %rows as "y.rows")");
  graph.compound_inputs = {{.name = "x", .table = "rows"}};
  graph.compound_outputs = {{.name = "y", .table = "y.rows"}};
  const Model model = compile_graph(std::move(graph), {}, host_backend());
  std::string text = "one two";
  const std::vector<std::string_view> words{{text.data(), 3}, {text.data() + 4, 3}};
  const Outputs outputs = model.run(
      {{"x", std::vector{TensorView::of(words.data(), {2}), TensorView::of(&words[1], {})}}});
  text.assign(text.size(), '?');
  const std::vector<Tensor>& items = outputs.named("y").sequence();
  ASSERT_EQ(items.size(), 2U);
  EXPECT_EQ(items[0].values<std::string_view>()[0], "one");
  EXPECT_EQ(items[1].values<std::string_view>()[0], "two");
  EXPECT_TRUE(contains(error_from([&] { outputs["y"]; }), "holds no tensor"));
}

TEST(Runtime, RefusesAFileWithAnyByteChangedOrMissing) {
  std::vector<std::byte> file = file_of(compile_text(scaled));
  for (std::size_t i = 0; i < file.size(); ++i) {
    file[i] ^= std::byte{1} << (i % 8);
    EXPECT_TRUE(contains(error_from([&] { load(file); }), i < 8 ? "not a .tenon file" : "damaged"))
        << i;
    file[i] ^= std::byte{1} << (i % 8);
  }
  for (const std::size_t length : {std::size_t{8}, std::size_t{4096}, file.size() - 1}) {
    EXPECT_TRUE(contains(error_from([&] { load(std::span(file).first(length)); }), "truncated"));
  }
}

TEST(Runtime, NamesTheFeatureThatTheCpuLacks) {
  CpuTarget target = CpuTarget::named("native");
  target.features.emplace_back(target.architecture == "x86_64" ? "xop" : "sme2");
  const std::vector<std::byte> file = file_of(compile_text(scaled, {}, target));
  EXPECT_TRUE(
      contains(error_from([&] { load(file); }), "this CPU lacks " + target.features.back()));
}

}  // namespace
}  // namespace tenon::testing
