// AllReduce, AllGather, ReduceScatter and Broadcast, in Tenon's own domain.
#include "ops/collectives.h"

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/scope.h"

namespace tenon::onnx {
namespace {

Size rank_count(Call& node) {
  const int given = node.scope().import().options.ranks;
  if (given != 0) return given;
  return node.size({node.builder(), node.builder().add("RankCount", {})}, {1, max_dimension});
}

Text reduction(Call& node) { return node.choice("op", {"sum", "max", "min", "prod"}); }

}  // namespace

void add_collective_lifters(Lifters& lifters) {
  lifters.add("ai.tenon.AllReduce",
              [](Call& node) { return all_reduce(node.input(), reduction(node)); });
  lifters.add("ai.tenon.AllGather", [](Call& node) {
    return all_gather(node.input(), node.integer("axis", 0), rank_count(node));
  });
  lifters.add("ai.tenon.ReduceScatter", [](Call& node) {
    return reduce_scatter(node.input(), node.integer("axis", 0), rank_count(node), reduction(node));
  });
  lifters.add("ai.tenon.Broadcast", [](Call& node) {
    const int64_t root = node.integer("root", 0);
    const int ranks = node.scope().import().options.ranks;
    node.require(at_most(root + 1, ranks == 0 ? max_dimension : ranks), "the root {} is not a rank",
                 Size(root));
    return broadcast_from(node.input(), root);
  });
}

}  // namespace tenon::onnx
