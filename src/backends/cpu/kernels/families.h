// The CPU's kernels. Each family fills in the step's tiles and scratch, and emits its code.
#pragma once

#include "backends/cpu/cpu_target.h"
#include "codegen/step.h"

namespace tenon {

/// Picks the family.
void emit_step(Step& step, const CpuTarget& cpu);
bool has_family_for(const Op& op);

void emit_loop_nest(Step& step);
/// A loop nest inside another family's kernel: `store` for all of `axes`, the last across the
/// lanes.
void emit_block(const Scope& scope, const Step::Store& store, Index axes);
void emit_matmul(Step& step, const CpuTarget& cpu);
void emit_conv(Step& step, const CpuTarget& cpu);
void emit_row_quantisation(Step& step, const CpuTarget& cpu);
void emit_winograd(Step& step, const CpuTarget& cpu);
void emit_attention(Step& step, const CpuTarget& cpu);
void emit_paged_attention(Step& step, const CpuTarget& cpu);
void emit_join_spans(Step& step, const CpuTarget& cpu);

}  // namespace tenon
