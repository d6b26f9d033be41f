// The GPU's kernels, by the family that an operator names.
#pragma once

#include "backends/cuda/kernels/gpu_builder.h"
#include "codegen/step.h"

namespace tenon {

bool has_gpu_family_for(const Op& op);
void emit_gpu_step(Step& step, GpuBuilder& b);

// Each sets the call's `tiles`.
void emit_gpu_loop_nest(Step& step, GpuBuilder& b);
void emit_gpu_attention(Step& step, GpuBuilder& b);
void emit_gpu_matmul(Step& step, GpuBuilder& b);
void emit_gpu_conv(Step& step, GpuBuilder& b);

}  // namespace tenon
