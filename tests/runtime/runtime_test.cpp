#include <atomic>
#include <thread>

#include "compiler/assemble.h"
#include "harness.h"
#include "runtime/thread_pool.h"
#include "support/mapping.h"

namespace tenon::testing {
namespace {

constexpr const char* scaled = R"(input %x: f32[n,3]
  %w = Constant() {value = f32[3](1, 2, 3)}
  %y = Mul(%x, %w)
  output %y)";

std::vector<std::byte> file_of(const Model& model) {
  const std::string path =
      ::testing::TempDir() + ::testing::UnitTest::GetInstance()->current_test_info()->name();
  model.save(path);
  const Mapping file = Mapping::of_file(path);
  std::remove(path.c_str());
  return {file.bytes().begin(), file.bytes().end()};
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
  Graph graph = graph_from(R"(input %x: str[n]
    input %rows: i64[m,10]
    output %x as "y"
    output %rows as "y.rows")");
  graph.compound_inputs = {{.name = "x", .table = "rows"}};
  graph.compound_outputs = {{.name = "y", .table = "y.rows"}};
  const Model model = compile_graph(std::move(graph), {}, CpuTarget::named("native"));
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

TEST(ThreadPool, CoversEachTileOnceWithTeamsOfAnySize) {
  struct Job {
    std::vector<std::atomic<int>> visits;
    int members;
  };
  const auto visit = [](void* context, int member, int64_t begin, int64_t end) {
    Job& job = *static_cast<Job*>(context);
    for (int64_t tile = begin; tile < end; ++tile)
      job.visits[tile] += member < job.members ? 1 : 100;
  };
  const auto caller = [&] {
    for (int round = 0; round < 2000; ++round) {
      const Team team(1 + round % 5);
      Job job{std::vector<std::atomic<int>>(1 + round % 97), team.size()};
      team.share(std::ssize(job.visits), visit, &job);
      for (const std::atomic<int>& count : job.visits) ASSERT_EQ(count, 1);
    }
  };
  const std::jthread rival(caller);
  caller();
}

}  // namespace
}  // namespace tenon::testing
