// PagedAttention, in Tenon's own domain. ops/paged_attention.h describes its operands.
#include "ops/paged_attention.h"

#include <cmath>

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// One check of the table serves them all, so they must have equally many pages.
Terms pools_of(Call& node) {
  Terms pools = node.inputs(6);
  for (Term& pool : pools) {
    if (pool.rank() == 0) fail("a pool needs an axis of pages");
    pool =
        with_shape(node, "a pool", pool, concatenated({pools[0].size(0)}, part(pool.shape(), 1)));
  }
  return pools;
}

/// PagedAttention(queries, keys, values, sequences, positions, table, pools...)
Terms lift_paged_attention(Call& node) {
  const Term queries = node.input(0);
  const PagedRows rows{node.input(3), node.input(4), node.input(5), node.integer("window", 0)};
  // Folding would leave the checker no guard to find.
  if (node.known(rows.positions)) fail("the positions must not be constant");
  return paged_attention(queries, node.input(1), node.input(2), rows, pools_of(node),
                         node.number("scale", 1 / std::sqrt(queries.size(-1).typical())),
                         node.number("softcap", 0));
}

}  // namespace

void add_paged_attention_lifters(Lifters& lifters) {
  lifters.add("ai.tenon.PagedAttention", lift_paged_attention);
}

}  // namespace tenon::onnx
