#include "runtime/cuda/strided_copy.h"

#include <algorithm>

#include "tenon/support/arithmetic.h"

namespace tenon::cuda {
namespace {

constexpr unsigned threads = 256;
/// As many as one multiprocessor holds at a time.
constexpr int64_t blocks_per_multiprocessor = 8;

/// Each thread moves units of 1, 2, 4 or 8 bytes. The record holds the number of units, their size,
/// the two addresses, the number of axes, and then each `Axis`, the innermost first.
constexpr const char* ptx = R"(.version 7.0
.target sm_80
.address_size 64

.visible .entry strided_copy(.param .u64 strided_copy_record)
{
  .reg .pred %p;
  .reg .b16 %narrow;
  .reg .b32 %word, %block, %blocks, %thread, %threads;
  .reg .b64 %record, %units, %unit, %index, %step, %from, %to, %axis, %axes;
  .reg .b64 %rest, %outer, %size, %place, %stride, %wide;

  ld.param.u64 %record, [strided_copy_record];
  ld.global.u64 %units, [%record];
  ld.global.u64 %unit, [%record+8];
  mov.u32 %block, %ctaid.x;
  mov.u32 %blocks, %nctaid.x;
  mov.u32 %thread, %tid.x;
  mov.u32 %threads, %ntid.x;
  mad.lo.u32 %word, %block, %threads, %thread;
  cvt.u64.u32 %index, %word;
  mul.wide.u32 %step, %blocks, %threads;
next_unit:
  setp.ge.u64 %p, %index, %units;
  @%p bra done;
  ld.global.u64 %from, [%record+16];
  ld.global.u64 %to, [%record+24];
  ld.global.u64 %axes, [%record+32];
  add.s64 %axis, %record, 40;
  mov.u64 %rest, %index;
  add.s64 %index, %index, %step;
next_axis:
  ld.global.u64 %size, [%axis];
  div.u64 %outer, %rest, %size;
  mul.lo.s64 %place, %outer, %size;
  sub.s64 %place, %rest, %place;
  mov.u64 %rest, %outer;
  ld.global.u64 %stride, [%axis+8];
  mad.lo.s64 %from, %place, %stride, %from;
  ld.global.u64 %stride, [%axis+16];
  mad.lo.s64 %to, %place, %stride, %to;
  add.s64 %axis, %axis, 24;
  sub.s64 %axes, %axes, 1;
  setp.ne.u64 %p, %axes, 0;
  @%p bra next_axis;

  setp.eq.u64 %p, %unit, 1;
  @%p ld.global.u8 %narrow, [%from];
  @%p st.global.u8 [%to], %narrow;
  setp.eq.u64 %p, %unit, 2;
  @%p ld.global.u16 %narrow, [%from];
  @%p st.global.u16 [%to], %narrow;
  setp.eq.u64 %p, %unit, 4;
  @%p ld.global.u32 %word, [%from];
  @%p st.global.u32 [%to], %word;
  setp.eq.u64 %p, %unit, 8;
  @%p ld.global.u64 %wide, [%from];
  @%p st.global.u64 [%to], %wide;
  bra next_unit;
done:
  ret;
}
)";

struct Axis {
  int64_t size;
  int64_t from_stride;
  int64_t to_stride;
};

/// The first is a run of bytes. Axes that follow each other in both views become one.
std::vector<Axis> axes_of(const TensorView& from, const TensorView& to) {
  std::vector<Axis> axes{{bytes_of(from.dtype), 1, 1}};
  int64_t dense_stride = bytes_of(from.dtype);
  for (std::size_t i = from.shape.size(); i-- > 0; dense_stride *= from.shape[i]) {
    const Axis axis{from.shape[i], from.strides.empty() ? dense_stride : from.strides[i],
                    to.strides.empty() ? dense_stride : to.strides[i]};
    Axis& inner = axes.back();
    if (axis.from_stride == inner.size * inner.from_stride &&
        axis.to_stride == inner.size * inner.to_stride) {
      inner.size *= axis.size;
    } else if (axis.size != 1) {
      axes.push_back(axis);
    }
  }
  return axes;
}

}  // namespace

StridedCopy::StridedCopy(const Gpu& gpu) : gpu_(gpu), module_(new_module(gpu, ptx)) {
  gpu.driver.get_function(&function_, module_.get(), "strided_copy");
}

std::vector<int64_t> StridedCopy::record_for(const TensorView& from, const TensorView& to) {
  std::vector<Axis> axes = axes_of(from, to);
  const auto source = reinterpret_cast<int64_t>(from.data);
  const auto target = reinterpret_cast<int64_t>(to.data);
  int64_t bits = 8 | source | target | axes[0].size;
  for (const Axis& axis : std::span(axes).subspan(1)) bits |= axis.from_stride | axis.to_stride;
  const int64_t unit = bits & -bits;  // the largest power of two that divides them all
  axes[0] = {axes[0].size / unit, unit, unit};

  std::vector<int64_t> record{1, unit, source, target, std::ssize(axes)};
  for (const Axis& axis : axes) {
    record[0] *= axis.size;
    record.insert(record.end(), {axis.size, axis.from_stride, axis.to_stride});
  }
  return record;
}

void StridedCopy::launch(std::span<const int64_t> record, Address uploaded,
                         StreamHandle stream) const {
  const int64_t blocks =
      std::min(ceil_div(record[0], threads), blocks_per_multiprocessor * gpu_.multiprocessors);
  const LaunchConfig config{
      .grid = {static_cast<unsigned>(blocks), 1, 1}, .block = {threads, 1, 1}, .stream = stream};
  void* parameter = &uploaded;
  gpu_.driver.launch(&config, function_, &parameter, nullptr);
}

}  // namespace tenon::cuda
