#include "memory/precedence.h"

#include <algorithm>
#include <bitset>
#include <random>

#include "harness.h"
#include "ops/builtin.h"
#include "tenon/ir/builder.h"

namespace tenon::testing {
namespace {

TEST(Ranking, KeepsItsOrderWhenOneGapIsFilledAgainAndAgain) {
  constexpr int count = 300;
  Ranking ranking(count);
  Ints order = iota(0, count);
  std::mt19937 generator(0);
  for (int move = 0; move < 3000; ++move) {
    const int anchor = move / 1000 * (count - 1) / 2;
    const int item = static_cast<int>(generator() % count);
    if (item == anchor) continue;
    const bool is_after = move % 1000 < 500;
    is_after ? ranking.move_after(item, anchor) : ranking.move_before(item, anchor);
    std::erase(order, item);
    order.insert(std::ranges::find(order, anchor) + (is_after ? 1 : 0), item);
    for (int i = 1; i < count; ++i) ASSERT_LT(ranking.rank(order[i - 1]), ranking.rank(order[i]));
  }
}

TEST(Precedence, RefusesExactlyTheEdgesThatWouldMakeACycle) {
  constexpr int count = 40;
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 generator(seed);
    std::vector<std::bitset<count>> leads_to(count);
    const auto connect = [&](int first, int second) {
      for (auto& reached : leads_to) {
        if (reached[first]) reached |= leads_to[second];
      }
    };

    IrGraph graph(builtin_ops());
    Value* x = graph.add_input("x", {DType::F32, {1}});
    std::vector<Node*> nodes;
    for (int i = 0; i < count; ++i) {
      leads_to[i].set(i);
      const auto operand = [&] {
        const int source = static_cast<int>(generator() % count);
        if (source < i) connect(source, i);
        return source < i ? nodes[source]->output() : x;
      };
      nodes.push_back(&Builder(graph).node("Add", {operand(), operand()}));
    }

    Precedence precedence(graph);
    for (int attempt = 0; attempt < 100; ++attempt) {
      const int first = static_cast<int>(generator() % count);
      const int second = static_cast<int>(generator() % count);
      const bool is_possible = !leads_to[second][first];
      ASSERT_EQ(precedence.try_order(nodes[first], nodes[second]), is_possible);
      attempt % 3 == 0 ? precedence.roll_back() : precedence.commit();
      if (is_possible && attempt % 3 != 0) connect(first, second);
    }
    std::bitset<count> done;
    for (const Node* node : part(precedence.order(graph.body()), 0, -1)) {
      const auto i = std::ranges::find(nodes, node) - nodes.begin();
      ASSERT_TRUE((leads_to[i] & done).none());
      done.set(i);
    }
  }
}

}  // namespace
}  // namespace tenon::testing
