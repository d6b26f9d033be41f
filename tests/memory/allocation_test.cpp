// What a run takes from the heap and from the system, and what it gives back.
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "compiler/assemble.h"
#include "harness.h"
#include "tenon/ir/builder.h"

namespace {

thread_local int64_t allocations = 0;

}  // namespace

// These count for the whole test program. Its other forms of `new` and `delete` lead here.
[[gnu::noinline]] void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes + (bytes == 0 ? 1 : 0));
}
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace tenon::testing {
namespace {

/// Memory that is mapped for a run shows as page faults when it is first touched.
int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

/// With an `out` buffer, all that a run may allocate is the list of outputs and the one shape in
/// it.
void expect_no_allocation(const Model& model, const Views& inputs) {
  constexpr int runs = 50;
  Session session = model.session();
  const Tensor result = session.run(inputs)[0];
  const Views out{{model.outputs()[0].name, result.view()}};
  for (int i = 0; i < 2; ++i) session.run(inputs, out);

  const int64_t faults_before = page_faults();
  const int64_t before = allocations;
  for (int i = 0; i < runs; ++i) session.run(inputs, out);
  EXPECT_EQ(allocations - before, 2 * runs);
  EXPECT_LT(page_faults() - faults_before, runs / 2);
}

constexpr const char* layers = R"(input %x: f32[n,64] input %w: f32[64,64]
  %a = MatMul(%x, %w)
  %b = Relu(%a)
  %c = MatMul(%b, %w)
  %y = ReduceSum(%c) {axes = [0]}
  output %y)";

TEST(Allocation, ARunAllocatesOnlyItsOutputs) {
  const Tensor x = random_tensor({100, 64});
  const Tensor w = random_tensor({64, 64});
  expect_no_allocation(compile_text(layers), {{"x", x.view()}, {"w", w.view()}});
}

TEST(Allocation, ALoopAllocatesNothing) {
  // One value is updated in place, one swaps two buffers, and one grows along its inner axis.
  const Model model = compile_text(R"(input %x: f32[n,8] input %w: f32[8,8]
    symbol i from 0 to 1000
    symbol length from 0 to 100000
    %a, %b, %c = Loop(%x, %x, %x) {binds = [i, length], trips = 200} region {
      input %sum: f32[n,8] input %turned: f32[n,8] input %all: f32[n,length]
      %next_sum = Add(%sum, %x)
      %next_turned = MatMul(%turned, %w)
      %next_all = Concat(%all, %next_sum) {axis = 1}
      output %next_sum output %next_turned output %next_all
    }
    %y = Concat(%a, %b, %c) {axis = 1}
    output %y)");
  const Tensor x = random_tensor({5, 8});
  const Tensor w = random_tensor({8, 8});
  expect_no_allocation(model, {{"x", x.view()}, {"w", w.view()}});
}

TEST(Allocation, StateAllocatesNothing) {
  const Model model = compile_text(R"(input %h: f32[8,8] input %w: f32[8,8]
    %next = MatMul(%h, %w)
    %y = Neg(%next)
    output %y
    output %next as "next" state %h)");
  const Tensor w = random_tensor({8, 8});
  expect_no_allocation(model, {{"w", w.view()}});
}

TEST(Allocation, MemoryIsGivenBackAfterAnUnusuallyLargeInput) {
  const Model model = compile_text(layers);
  const Tensor w = random_tensor({64, 64});
  const Tensor usual = random_tensor({10, 64});
  const Tensor large = random_tensor({1 << 17, 64});
  const auto run_on = [&](const Tensor& x) { return values_in(run(model, {x, w})); };

  const std::vector<double> answer = run_on(usual);
  const int64_t before = resident_bytes();
  run_on(large);
  EXPECT_GE(resident_bytes() - before, large.bytes());
  for (int i = 0; i < 4; ++i) EXPECT_EQ(run_on(usual), answer);
  EXPECT_LT(resident_bytes() - before, large.bytes() / 8);
}

TEST(Allocation, WeightsThatNoRunReadsAreNotResident) {
  const Tensor table = random_tensor({1 << 16, 128});
  IrGraph graph(all_ops());
  Builder builder(graph);
  Value* at = graph.add_input("at", {DType::I64, {}});
  graph.add_output("row", builder.add("Gather", {builder.constant(table), at}));
  const std::string path = ::testing::TempDir() + "embedding.tenon";
  compile_graph(std::move(graph), {}, host_backend()).save(path);

  const int64_t before = resident_bytes();
  const Model model = load(path);
  std::remove(path.c_str());
  EXPECT_EQ(run(model, {tensor_of(DType::I64, {}, {9})}).values<float>()[0],
            table.values<float>()[table.shape()[1] * 9]);
  EXPECT_LT(resident_bytes() - before, table.bytes() / 4);
}

}  // namespace
}  // namespace tenon::testing
