#include "ir/text_form.h"

#include "harness.h"
#include "ir/verifier.h"
#include "ops/builtin.h"

namespace tenon::testing {
namespace {

TEST(TextForm, PrintsWhatItParsed) {
  const std::string text = R"(graph {
  input %x: f32[batch,3] donated
  input %"a/b": f32[n,3]
  input %flag: bool[]
  %c: f32[3] = Constant() {value = f32[3](0.1, -inf, 1e-10)}
  %sum: f32[broadcast(batch, n),3] = Add(%x, %"a/b") from "add \"1\"" "Add"
  symbol taken from 0 to 1
  ReadSizes(%flag) {binds = [taken]}
  %y: f32[if_zero(taken, batch, broadcast(batch, n)),3] = If() {binds = [], condition = taken} region {
    output %sum
  } region {
    %scaled: f32[batch,3] = Mul(%x, %c)
    output %scaled
  }
  symbol i from 0 to 100
  %z: f32[batch,3] = Loop(%x) {binds = [i], proceed = 1, trips = 2*n - 1} after %sum after taken region {
    input %carried: f32[batch,3]
    %next: f32[batch,3] = Relu(%carried)
    output %next
  }
  require if_zero(if_zero(batch - 1, 0, n - 1), 0, -batch + n) == 0 else "sizes " (batch) " and " (n)
  output %y as "y"
  output %z as "z" alias %x
}
)";
  EXPECT_EQ(print(parse(text, builtin_ops())), text);
}

TEST(TextForm, ErrorsGiveTheLineAndTheCause) {
  const auto error = [](const std::string& body) { return error_from([&] { graph_from(body); }); };
  EXPECT_EQ(error("\n input %x: f32[2]\n %y = Relu(%z)"), "line 3: %z is not defined");
  EXPECT_EQ(error("input %x: f32[2]\n %y: f32[3] = Relu(%x)"), "line 2: %y has the type f32[2]");
  EXPECT_EQ(error("input %x: f32[n] %y = Relu(%x) after n"), "line 1: no earlier node binds n");
  EXPECT_EQ(error("%y = Nope()"), "line 1: unknown operator Nope");
  EXPECT_EQ(error("input %x: f32[n,768] input %y: f32[512] %z = Add(%x, %y)"),
            "line 1: cannot broadcast f32[n,768] with f32[512]");
  EXPECT_EQ(error("input %x: f32[2] input %y: i64[2] %z = Add(%x, %y)"),
            "line 1: input B of Add has type i64; allowed: f32, the type of A");
  EXPECT_TRUE(contains(error("input %x: f32[" + std::string(1000, '(')), "nested more than"));
}

TEST(Verifier, CatchesBrokenInvariants) {
  const std::string body = "input %x: f32[2] %a = Relu(%x) %b = Neg(%a) output %b";
  const auto error = [&](const std::function<void(Node&, Node&)>& damage) {
    const IrGraph graph = graph_from(body);
    damage(*graph.body().nodes()[0], *graph.body().nodes()[1]);
    std::string message = error_from([&] { verify(graph); });
    graph.body().nodes()[0]->set_inputs(graph.body().parameters());
    return message;
  };
  EXPECT_EQ(error([](Node&, Node&) {}), "no error");
  EXPECT_TRUE(contains(error([](Node& a, Node& b) { a.set_input(0, b.output()); }),
                       "before it is defined"));
  EXPECT_TRUE(
      contains(error([](Node& a, Node&) { a.output()->type.shape = {3}; }), "f32[2] is inferred"));
  EXPECT_TRUE(contains(error([](Node& a, Node& b) { a.after = {&b}; }), "control edge"));
  EXPECT_TRUE(contains(error_from([] { graph_from("%y = Iota() {count = n} output %y"); }),
                       "symbol n before it is bound"));
}

}  // namespace
}  // namespace tenon::testing
