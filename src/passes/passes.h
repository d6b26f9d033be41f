// The passes that look at the whole graph. Each has a file of its own name.
#pragma once

#include <functional>
#include <set>

#include "passes/fusion_policy.h"
#include "tenon/ir/target.h"

namespace tenon {

class Recipes;

/// Slices each named output down to the last position on its axis, which stays at size 1.
void keep_last_positions(IrGraph& graph, const std::map<std::string, int64_t>& axes);
/// Rounds the values on each side of the nodes that have one of `names` as their name or operator
/// type.
void keep_dtypes(IrGraph& graph, const std::vector<std::string>& names);

void remove_dead_code(IrGraph& graph);
void merge_common_subexpressions(IrGraph& graph);
/// Computes only the slice of a value that is read.
void skip_unused_work(IrGraph& graph);
/// Makes one product of those that project one operand onto heads.
void join_projections(IrGraph& graph);
/// A Concat whose first operands are all of an earlier one's takes that one's result in their
/// place.
void share_prefixes(IrGraph& graph);
/// Which products that are not half of a pair get a collective of their own.
enum class LoneProducts : std::uint8_t { Large, All };
/// Leaves the part of the weights and the work that falls to one of several ranks, and inserts the
/// collectives that join the parts. It returns the names of the states that every rank holds whole.
std::set<std::string> shard(IrGraph& graph, int rank, int ranks, LoneProducts lone);
/// Replaces each operator that has a decomposition with its parts, unless the target takes it
/// whole.
void decompose(IrGraph& graph, const Target& target);

/// Moves the elementwise operators after a tuned kernel into its epilogue.
void fuse_epilogues(IrGraph& graph, const FusionPolicy& policy);
/// Joins elementwise, data-movement and reduction operators into loop nests.
void fuse_loops(IrGraph& graph);
/// Where a value is needed both in f32 and rounded to 16 bits, lets its step store both.
void fuse_roundings(IrGraph& graph, const FusionPolicy& policy);

/// Compiles a graph for this machine and runs it once.
using Evaluator = std::function<std::vector<Tensor>(IrGraph, const std::vector<Tensor>& inputs)>;

enum class LargeViews : std::uint8_t {
  Keep,  // a later fold may absorb them, which saves a copy of the weights
  Fold,
};
/// Computes all that depends only on constants, except results far larger than their sources.
/// What depends on a Replaceable too goes to `recipes`.
void fold_constants(IrGraph& graph, const Evaluator& evaluate, LargeViews views,
                    Recipes* recipes = nullptr);
/// Computes one value, if it depends only on constants.
std::optional<Tensor> try_evaluate(Value* value, const Registry& ops, const Evaluator& evaluate);

}  // namespace tenon
