// Control flow, barriers, and exchanges between the lanes of a warp.
#include "ptx/decoder.h"
#include "ptx/lanes.h"

namespace simulator {
namespace {

void converge_on(Decoder& d, int index) {
  const Operand& members = d.operand(index);
  if (members.kind == Operand::Integer && static_cast<Mask>(members.value) == all_lanes) {
    return d.converge();
  }
  d.converge(d.source(members, b32));
}

void cluster_barrier(Decoder& d) {
  using enum BasicBlock::End;
  d.require_target(90);
  const bool waits = d.has("wait");
  if (!waits && !d.has("arrive")) d.refuse("unknown form");
  const int order = waits ? d.choice({"acquire"}) : d.choice({"release", "relaxed"});
  if (order >= 0) d.require_version(80);
  d.has("aligned");
  d.converge();
  const BasicBlock::End arrival = order == 1 ? RelaxedArrive : Arrive;
  d.end_block(waits ? ClusterWait : arrival);
}

void barrier(Decoder& d) {
  const bool in_warp = d.has("warp");
  if (!d.has("sync")) d.refuse("only .sync is known");
  if (in_warp) {
    converge_on(d, 0);
    const Handler pass = [](Warp& warp, const Op&, Mask mask) {
      warp.shared.pass_warp_barrier(warp.first_thread, mask);
    };
    return d.emit(pass, {}, {});
  }
  d.has("cta");
  d.has("aligned");
  if (d.literal(0) != 0) d.refuse("only barrier 0 is known");
  d.converge();
  d.end_block(BasicBlock::End::Barrier);
}

enum Shuffle { Up, Down, Butterfly, Index };

/// The registers are the value and validity that result, then a, b, c and the member mask.
void shuffle(Warp& warp, const Op& op, Mask mask) {
  constexpr u32 undefined = 0xffffffff;
  Lanes<u32> values, in_range;
  const u32 *a = warp.lanes<u32>(op, 2), *b = warp.lanes<u32>(op, 3), *c = warp.lanes<u32>(op, 4);
  const u32* members = warp.lanes<u32>(op, 5);
  for (int lane = 0; lane < warp_size; ++lane) {
    const int step = b[lane] & 31, segment = c[lane] >> 8 & 31;
    const int bound = (lane & segment) | (c[lane] & 31 & ~segment);
    const std::array choices = {lane - step, lane + step, lane ^ step,
                                (lane & segment) | (step & ~segment)};
    const int wanted = choices[op.detail.number];
    const bool is_valid = op.detail.number == Up ? wanted >= bound : wanted <= bound;
    const int source = is_valid ? wanted : lane;
    values[lane] = has_lane(mask & members[lane], source) ? a[source] : undefined;
    in_range[lane] = is_valid ? 1 : 0;
  }
  write_lanes(warp, op, 0, values, mask);
  write_lanes(warp, op, 1, in_range, mask);
}

void decode_shuffle(Decoder& d) {
  const int mode = d.choice({"up", "down", "bfly", "idx"});
  if (mode < 0 || !d.has("sync") || d.type() != b32) d.refuse("unknown form");
  converge_on(d, 4);
  const auto results = d.members(0);
  d.emit(shuffle,
         {d.target(results[0], 32), results.size() > 1 ? d.target(results[1], 1) : d.temporary(1)},
         {d.source(1, b32), d.source(2, b32), d.source(3, b32), d.source(4, b32)}, {mode});
}

void vote(Warp& warp, const Op& op, Mask mask) {
  const Mask ayes = true_lanes(warp.lanes<u32>(op, 1)) & mask;
  Lanes<u32> results;
  for (int lane = 0; lane < warp_size; ++lane) {
    const Mask voters = warp.lanes<u32>(op, 2)[lane] & mask, ballot = ayes & voters;
    const u32 all = ballot == voters ? 1 : 0, any = ballot != 0 ? 1 : 0;
    results[lane] = std::array{all, any, all | (any ^ 1), ballot}[op.detail.number];
  }
  write_lanes(warp, op, 0, results, mask);
}

void decode_vote(Decoder& d) {
  const int mode = d.choice({"all", "any", "uni", "ballot"});
  if (mode < 0 || !d.has("sync")) d.refuse("unknown form");
  converge_on(d, 2);
  d.emit(vote, {d.target(d.operand(0), d.type().bits)}, {d.source(1, pred), d.source(2, b32)},
         {mode});
}

void active_mask(Decoder& d) {
  const Handler handler = [](Warp& warp, const Op& op, Mask mask) {
    for_lanes(mask, [&](int lane) { warp.lanes<u32>(op, 0)[lane] = mask; });
  };
  d.assign(d.compute(handler, d.type().bits, {}));
}

void control_dependent_grids(Decoder& d) {
  d.require_target(90);
  const Handler wait = [](Warp& warp, const Op&, Mask mask) { warp.waited |= mask; };
  const Handler release = [](Warp& warp, const Op&, Mask mask) {
    if ((mask & ~warp.waited) != 0) warp.grid.passes_overlap_on = true;
  };
  d.emit(d.has("wait") ? wait : d.has("launch_dependents") ? release : nullptr, {}, {});
}

}  // namespace

void add_warp_instructions(Instructions& table) {
  table["bra"] = [](Decoder& d) {
    d.has("uni");
    d.jump(d.operand(0).name);
  };
  table["ret"] = table["exit"] = [](Decoder& d) { d.end_block(BasicBlock::End::Exit); };
  table["trap"] = [](Decoder& d) {
    d.emit([](Warp&, const Op&, Mask) { fail(Status::LaunchFailed, "trap"); }, {}, {});
  };
  table["bar"] = barrier;
  table["barrier"] = [](Decoder& d) { d.has("cluster") ? cluster_barrier(d) : barrier(d); };
  table["shfl"] = decode_shuffle;
  table["vote"] = decode_vote;
  table["activemask"] = active_mask;
  table["griddepcontrol"] = control_dependent_grids;
}

}  // namespace simulator
