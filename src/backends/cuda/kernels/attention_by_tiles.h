// Attention with a block for each 16, 32 or 64 queries of a head. The keys and values pass through
// shared memory a stage at a time, and a warp takes 16 queries and a slice of the stage at a time.
//
// The height of a tile is chosen from the sizes of each run. While there are multiprocessors to
// spare, tiles are low, and the warps that share their queries split the slices among themselves.
#pragma once

#include "backends/cuda/kernels/attention_products.h"
#include "backends/cuda/kernels/attention_softmax.h"

namespace tenon {

class AttentionByTiles {
 public:
  /// Whether the rows of the operands are whole chunks of `dtype`, and short enough for registers.
  static bool suits(const AttentionStep& attention, DType dtype);

  /// The operands are multiplied as `dtype`, and rounded to it if they are wider.
  AttentionByTiles(GpuBuilder& b, const AttentionStep& attention, DType dtype);

  Size tiles() const { return product(a_.batch) * ceil_div(a_.queries, height()); }
  void emit(const Val& tile) const;

 private:
  template <class T>
  using Held = AttentionProducts::Held<T>;

  /// One of the two queries of a thread.
  struct Query {
    Scope scope;
    RunningSoftmax softmax;
  };
  struct Warp {
    Val split;
    StagedMatrix queries;
    Val visible_keys;  // to the last of its queries
    std::vector<Query> own;
    Held<Var> sums;
  };
  struct Stage {
    StagedMatrix keys;
    StagedMatrix values;
  };

  /// Whether a tile of this many queries would make more blocks than run at once, as 0 or 1.
  Size is_too_low(int queries) const;
  Size height() const;
  /// How many warps have the same queries.
  Size splits() const;

  // Shared memory holds the queries and then the stages, until the partial results replace them.
  int64_t elements_of_queries() const;
  int64_t elements_of_stage() const;
  int64_t shared_bytes() const;
  Ptr shared() const { return b_.shared(shared_bytes(), dtype_); }
  Stage stage_for(const Val& first_key) const;
  void fetch(const Scope& head, AttentionStep::Input input, const StagedMatrix& to,
             const Val& first, const Val& end, int rows) const;
  void fetch_stage(const Scope& head, const Val& first_key) const;

  Warp start_warp(const Scope& head, const Val& first_query) const;
  void add_all_keys(const Scope& head, const Warp& warp) const;
  void add_stage(const Warp& warp, const Val& first_key, const Val& count) const;
  Held<std::vector<Var>> load_masks(const Warp& warp, const Val& first_key) const;
  Held<Val> weigh(const Warp& warp, const Val& first_key, const StagedMatrix& keys) const;
  Held<Val> weigh_if_seen(const Warp& warp, const Val& first_key, const StagedMatrix& keys) const;
  void store_warp(const Warp& warp, const PartialResults& partials) const;

  GpuBuilder& b_;
  const AttentionStep& a_;
  DType dtype_;
  std::unique_ptr<AttentionProducts> products_;
  int key_width_;
  int value_width_;
  int stage_keys_ = 128;
  /// With two, one is fetched while the other is used.
  int stages_ = 2;
};

}  // namespace tenon
