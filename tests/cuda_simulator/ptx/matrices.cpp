// The instructions of the tensor cores. A matrix is spread over a warp in quads of four lanes: quad
// g holds row g of A and of C and column g of B, and its lanes share that out a register at a time.
#include "ptx/lanes.h"
#include "ptx/numbers.h"

namespace simulator {
namespace {

void require_whole_warp(Mask mask) {
  if (mask != all_lanes) fail(Status::LaunchFailed, "a matrix instruction needs all 32 lanes");
}

void converge_whole_warp(Decoder& d) {
  if (!d.has("sync") || !d.has("aligned")) d.refuse("needs .sync.aligned");
  d.converge();
}

/// Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
template <bool Transposes>
void load_matrices(Warp& warp, const Op& op, Mask mask) {
  require_whole_warp(mask);
  const int count = op.result_count;
  const Places rows =
      locate(warp, {Access::Read, op.detail.space, 16, all_lanes >> (32 - 8 * count),
                    warp.lanes<u64>(op, count), op.detail.number});
  for (int matrix = 0; matrix < count; ++matrix) {
    u16* result = warp.lanes<u16>(op, matrix);
    for (int row = 0; row < 8; ++row) {
      const u16* elements = reinterpret_cast<const u16*>(rows[8 * matrix + row]);
      if (Transposes) {
        for (int column = 0; column < 8; ++column) result[8 * column + row] = elements[column];
      } else {
        std::memcpy(result + 8 * row, elements, 16);
      }
    }
  }
}

void decode_load_matrices(Decoder& d) {
  converge_whole_warp(d);
  const int size = d.choice({"x1", "x2", "x4"});
  if (size < 0 || !d.has("m8n8") || d.type() != b16) d.refuse("unknown form");
  const auto [base, offset] = d.address(1);
  d.emit(d.has("trans") ? load_matrices<true> : load_matrices<false>, d.targets(0, 32, 1 << size),
         {base}, {offset, d.space()});
}

struct F16 {
  using Stored = u16;
  static float value(u16 bits) { return float_of_f16(bits); }
};
struct BF16 {
  using Stored = u16;
  static float value(u16 bits) { return float_of_bf16(bits); }
};
template <class T>
struct Byte {
  using Stored = T;
  static s32 value(T bits) { return bits; }
};

/// D = A B + C, 16 by 8. The registers are four of D, four of A, two of B and four of C. Each of A
/// and B is a row-major array of 8 rows (columns, for B) by half of the depth; those of A are the
/// upper and lower rows of the first half, then of the second.
template <class A, class B>
void multiply(Warp& warp, const Op& op, Mask mask) {
  require_whole_warp(mask);
  ++warp.grid.counters.matrix_instructions;
  using Sum = decltype(A::value(0));
  constexpr int half = 16 / sizeof(typename A::Stored);
  std::array<std::array<Sum, 8 * half>, 4> a;
  std::array<std::array<Sum, 8 * half>, 2> columns;
  for (int part = 0; part < 4; ++part) {
    const auto* stored = warp.lanes<typename A::Stored>(op, 4 + part);
    for (int i = 0; i < 8 * half; ++i) a[part][i] = A::value(stored[i]);
  }
  for (int part = 0; part < 2; ++part) {
    const auto* stored = warp.lanes<typename B::Stored>(op, 8 + part);
    for (int i = 0; i < 8 * half; ++i) columns[part][i] = B::value(stored[i]);
  }
  std::array<std::array<Sum, 8>, 2 * half> b;
  for (int k = 0; k < 2 * half; ++k) {
    for (int column = 0; column < 8; ++column)
      b[k][column] = columns[k / half][column * half + k % half];
  }
  std::array<Lanes<u32>, 4> results;
  for (int row = 0; row < 16; ++row) {
    std::array<Sum, 8> sums = {};
    for (int k = 0; k < 2 * half; ++k) {
      const Sum factor = a[k / half * 2 + row / 8][row % 8 * half + k % half];
      for (int column = 0; column < 8; ++column) sums[column] += factor * b[k][column];
    }
    for (int column = 0; column < 8; ++column) {
      const int part = row / 8 * 2 + column % 2, lane = row % 8 * 4 + column / 2;
      results[part][lane] =
          to_lane(sums[column] + from_lane<Sum>(warp.lanes<u32>(op, 10 + part)[lane]));
    }
  }
  for (int part = 0; part < 4; ++part) write_lanes(warp, op, part, results[part], mask);
}

Handler half_product(Type type) {
  if (!type.is_half() || type.is_pair) return nullptr;
  return type.kind == Type::Float ? multiply<F16, F16> : multiply<BF16, BF16>;
}

template <class A>
Handler byte_product(Type b) {
  return b.kind == Type::Signed ? multiply<Byte<A>, Byte<s8>> : multiply<Byte<A>, Byte<u8>>;
}

void decode_multiply(Decoder& d) {
  converge_whole_warp(d);
  const Type sum = d.type(), a = d.type(), b = d.type();
  if (!d.has("row") || !d.has("col") || d.type() != sum) d.refuse("unknown form");
  Handler handler = nullptr;
  if (sum == f32 && a == b && d.has("m16n8k16")) handler = half_product(a);
  if (sum == Type{Type::Signed, 32} && a.bits == 8 && b.bits == 8 && d.has("m16n8k32")) {
    handler = a.kind == Type::Signed ? byte_product<s8>(b) : byte_product<u8>(b);
  }
  Registers sources = d.sources(1, b32, 4);
  for (const Register one : d.sources(2, b32, 2)) sources.push_back(one);
  for (const Register one : d.sources(3, sum, 4)) sources.push_back(one);
  d.emit(handler, d.targets(0, 32, 4), sources);
}

// The ISA leaves the layout of `wmma`'s fragments open. Here each 16 by 16 matrix is laid out as
// for two of the products above, side by side.
enum Fragment { OfA, OfB, OfSums };

/// The row and column of element `index` of a lane's eight.
std::pair<int, int> position_of(Fragment fragment, int lane, int index) {
  const int across = lane / 4, along = lane % 4 * 2 + index % 2;
  const int inner = index / 2 % 2 * 8, outer = index / 4 * 8;
  if (fragment == OfB) return {along + inner, across + outer};
  return {across + inner, along + outer};
}

/// Moves one element of each lane's fragment. The registers are the element, the address, the
/// stride, the fragment, the element's index, and whether the matrix lies column by column.
template <class T, Access::Kind Kind>
void move_element(Warp& warp, const Op& op, Mask mask) {
  require_whole_warp(mask);
  const auto uniform = [&](int index) { return warp.lanes<u32>(op, index)[0]; };
  Lanes<u64> addresses;
  for (int lane = 0; lane < warp_size; ++lane) {
    auto [major, minor] = position_of(static_cast<Fragment>(uniform(3)), lane, uniform(4));
    if (uniform(5) != 0) std::swap(major, minor);
    addresses[lane] = warp.lanes<u64>(op, 1)[0] + sizeof(T) * (u64{uniform(2)} * major + minor);
  }
  const Places places =
      locate(warp, {Kind, op.detail.space, sizeof(T), mask, addresses.data(), op.detail.number});
  for (int lane = 0; lane < warp_size; ++lane) {
    T& place = *reinterpret_cast<T*>(places[lane]);
    if (Kind == Access::Read) {
      warp.lanes<u32>(op, 0)[lane] = place;
    } else {
      place = warp.lanes<u32>(op, 0)[lane];
    }
  }
}

void move_fragment(Decoder& d, bool loads) {
  const auto fragment = static_cast<Fragment>(loads        ? d.choice({"a", "b", "c"})
                                              : d.has("d") ? OfSums
                                                           : -1);
  const int by_columns = d.choice({"row", "col"});
  const Type type = d.type();
  if (by_columns < 0 || (fragment == OfSums ? type != f32 : type.bits != 16))
    d.refuse("unknown form");
  const auto [base, offset] = d.address(loads ? 1 : 0);
  const Detail detail{offset, d.space()};
  const Register stride = d.operand_count() > 2 ? d.source(2, b32) : d.constant(16);
  const auto place = [&, address = base](int index) {
    return Registers{address, stride, d.constant(fragment), d.constant(index),
                     d.constant(by_columns)};
  };
  if (!loads) {
    const Registers values = d.sources(1, f32, 8);
    for (int i = 0; i < 8; ++i) {
      Registers sources = place(i);
      sources.insert(sources.begin(), values[i]);
      d.emit(move_element<u32, Access::Write>, {}, sources, detail);
    }
    return;
  }
  Registers elements(8);
  for (int i = 0; i < 8; ++i) {
    elements[i] = d.temporary(type.bits);
    d.emit(type == f32 ? move_element<u32, Access::Read> : move_element<u16, Access::Read>,
           {elements[i]}, place(i), detail);
  }
  // A fragment of f16 has eight registers, in which each element comes twice.
  const auto targets = d.members(0);
  if (targets.size() != (type.kind == Type::BFloat ? 4U : 8U))
    d.refuse("a vector has the wrong length");
  for (size_t i = 0; i < targets.size(); ++i) {
    d.assign(targets[i], type == f32
                             ? elements[i]
                             : join_halves(d, elements[i % 4 * 2], elements[i % 4 * 2 + 1]));
  }
}

void multiply_fragments(Decoder& d) {
  if (d.choice({"row", "col"}) < 0 || d.choice({"row", "col"}) < 0 || !d.has("f32") ||
      !d.has("f32")) {
    d.refuse("unknown form");
  }
  const bool is_bf16 = d.has("bf16") && d.has("bf16");
  const Registers a = d.sources(1, b32, is_bf16 ? 4 : 8), b = d.sources(2, b32, a.size());
  const Registers c = d.sources(3, f32, 8), results = d.targets(0, 32, 8);
  for (const int first : {0, 4}) {
    d.emit(half_product({is_bf16 ? Type::BFloat : Type::Float, 16}),
           Registers(results.begin() + first, results.begin() + first + 4),
           {a[0], a[1], a[2], a[3], b[first / 2], b[first / 2 + 1], c[first], c[first + 1],
            c[first + 2], c[first + 3]});
  }
}

void decode_wmma(Decoder& d) {
  converge_whole_warp(d);
  const int action = d.choice({"load", "store", "mma"});
  if (action < 0 || !d.has("m16n16k16")) d.refuse("unknown form");
  if (action == 2) return multiply_fragments(d);
  move_fragment(d, action == 0);
}

}  // namespace

void add_matrix_instructions(Instructions& table) {
  table["ldmatrix"] = decode_load_matrices;
  table["mma"] = decode_multiply;
  table["wmma"] = decode_wmma;
}

}  // namespace simulator
