// A GPU's loads and stores. An access must be aligned to its own size and has no mask, so a vector
// is cut into the widest pieces that its address allows, and a mask applies to single elements.
#include <llvm-c/Core.h>

#include <algorithm>

#include "backends/cuda/kernels/gpu_builder.h"

namespace tenon {
namespace {

constexpr int word_bytes = 4;

/// How a vector in memory divides into accesses. Elements narrower than a word travel packed into
/// words.
struct Pieces {
  Pieces(const Ptr& address, int all_lanes)
      : element(stored_type(address.dtype)), element_bytes(static_cast<int>(bytes_of(element))) {
    const int64_t widest = std::clamp<int64_t>(address.alignment, element_bytes, chunk_bytes);
    lanes = std::min(static_cast<int>(widest) / element_bytes, all_lanes & -all_lanes);
    if (lanes * element_bytes < word_bytes) lanes = 1;
    packed = lanes == 1 ? 1 : std::max(word_bytes / element_bytes, 1);
    unit = packed == 1 ? element : DType::U32;
  }

  int bytes() const { return lanes * element_bytes; }
  int shift_of(int lane) const { return lane % packed * 8 * element_bytes; }

  DType element;
  int element_bytes;
  int lanes;   // in one access
  int packed;  // elements in one unit
  DType unit;
};

Val zero_vector(KernelBuilder& b, DType dtype, int lanes) {
  return {&b, LLVMConstNull(b.type(dtype, lanes)), dtype, lanes};
}

}  // namespace

LLVMValueRef GpuBuilder::load_bits(const Ptr& from, int lanes, const Mask& mask) {
  if (mask) return gather_bits(from, lanes == 1 ? integer(0) : lane_numbers(lanes), mask);
  const Pieces pieces(from, lanes);
  const int units = pieces.lanes / pieces.packed;
  Val result = zero_vector(*this, pieces.element, lanes);
  for (int first = 0; first < lanes; first += pieces.lanes) {
    LLVMValueRef raw = LLVMBuildLoad2(llvm(), type(pieces.unit, units), (from + first).ref, "");
    LLVMSetAlignment(raw, pieces.bytes());
    for (int i = 0; i < pieces.lanes; ++i) {
      Val bits = lane({this, raw, pieces.unit, units}, integer(i / pieces.packed));
      if (pieces.packed > 1) bits = convert(bits >> pieces.shift_of(i), pieces.element);
      result = with_lane(result, integer(first + i), bits);
    }
  }
  return result.ref;
}

void GpuBuilder::store_bits(const Ptr& to, const Val& bits, const Mask& mask) {
  if (mask)
    return scatter_bits(to, bits.lanes == 1 ? integer(0) : lane_numbers(bits.lanes), bits, mask);
  const Pieces pieces(to, bits.lanes);
  for (int first = 0; first < bits.lanes; first += pieces.lanes) {
    Val units = zero_vector(*this, pieces.unit, pieces.lanes / pieces.packed);
    for (int i = 0; i < pieces.lanes; ++i) {
      const Val place = integer(i / pieces.packed);
      Val unit = lane(bits, integer(first + i));
      if (pieces.packed > 1) {
        unit = convert(reinterpret(unit, pieces.element_bytes == 1 ? DType::U8 : DType::U16),
                       DType::U32);
        unit = lane(units, place) | (unit << pieces.shift_of(i));
      }
      units = with_lane(units, place, unit);
    }
    LLVMSetAlignment(LLVMBuildStore(llvm(), units.ref, (to + first).ref), pieces.bytes());
  }
}

// Lanes outside the mask read zeros from elsewhere. With no branch, all loads are in flight at
// once.
LLVMValueRef GpuBuilder::gather_bits(const Ptr& from, const Val& offsets, const Mask& mask) {
  const DType element = stored_type(from.dtype);
  Val result = zero_vector(*this, element, offsets.lanes);
  for (int i = 0; i < offsets.lanes; ++i) {
    Ptr address = from + lane(offsets, integer(i));
    if (mask) address = select(lane(*mask, integer(i)), address, zeros(from.dtype, 1));
    result = with_lane(result, integer(i), {this, load_bits(address, 1, {}), element});
  }
  return result.ref;
}

void GpuBuilder::scatter_bits(const Ptr& to, const Val& offsets, const Val& bits,
                              const Mask& mask) {
  for (int i = 0; i < offsets.lanes; ++i) {
    if_else(mask ? lane(*mask, integer(i)) : integer(1, DType::Bool),
            [&] { store_bits(to + lane(offsets, integer(i)), lane(bits, integer(i)), {}); });
  }
}

}  // namespace tenon
