// Loads, stores, atomics and asynchronous copies.
#include <algorithm>

#include "ptx/decoder.h"
#include "ptx/lanes.h"

namespace simulator {
namespace {

Access access_of(Warp& warp, const Op& op, int base, Access::Kind kind, u32 bytes, Mask mask) {
  return {kind, op.detail.space, bytes, mask, warp.lanes<u64>(op, base), op.detail.number};
}

template <class T, int Count>
void load(Warp& warp, const Op& op, Mask mask) {
  const Places places =
      locate(warp, access_of(warp, op, Count, Access::Read, sizeof(T) * Count, mask));
  std::array<Lane<T>*, Count> results;
  for (int i = 0; i < Count; ++i) results[i] = warp.lanes<Lane<T>>(op, i);
  for_lanes(mask, [&](int lane) {
    std::array<T, Count> values;
    std::memcpy(&values, places[lane], sizeof values);
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) results[i][lane] = to_lane(values[i]);
  });
}

template <class T, int Count>
void store(Warp& warp, const Op& op, Mask mask) {
  const Places places =
      locate(warp, access_of(warp, op, Count, Access::Write, sizeof(T) * Count, mask));
  for (int i = 0; i < Count; ++i) {
    const Lane<T>* values = warp.lanes<Lane<T>>(op, i);
    for_lanes(mask, [&](int lane) {
      std::memcpy(places[lane] + i * sizeof(T), &values[lane], sizeof(T));
    });
  }
}

template <class T>
Handler transfer(bool loads, int count) {
  if (count == 1) return loads ? load<T, 1> : store<T, 1>;
  if (count == 2) return loads ? load<T, 2> : store<T, 2>;
  return sizeof(T) == 8 ? nullptr : loads ? load<T, 4> : store<T, 4>;
}

Handler transfer(bool loads, Type type, int count) {
  const bool is_signed = type.kind == Type::Signed;
  switch (type.is_half() ? 0 : type.bits) {
    case 8: return is_signed ? transfer<s8>(loads, count) : transfer<u8>(loads, count);
    case 16: return is_signed ? transfer<s16>(loads, count) : transfer<u16>(loads, count);
    case 32: return transfer<u32>(loads, count);
    case 64: return transfer<u64>(loads, count);
    default: return nullptr;
  }
}

/// Threads run one at a time and there are no caches, so these modifiers change nothing.
void take_hints(Decoder& d) {
  d.choice({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"});
  d.choice({"cta", "gpu", "sys"});
  d.choice({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  d.choice({"L1::evict_normal", "L1::evict_first", "L1::evict_last", "L1::no_allocate"});
  d.choice({"L2::64B", "L2::128B", "L2::256B"});
}

std::span<const Operand> vector_operand(Decoder& d, int index) {
  const size_t count = 1 << (1 + d.choice({"v2", "v4"}));
  if (d.members(index).size() != count) d.refuse("a vector has the wrong length");
  return d.members(index);
}

void decode_load(Decoder& d) {
  const Type type = d.type();
  const Space space = d.has("shared::cluster") ? Space::Cluster : d.space();
  if (space == Space::Cluster) d.require_target(90);
  take_hints(d);
  if (space == Space::Global) d.has("nc");
  const auto targets = vector_operand(d, 0);
  const auto [base, offset] = d.address(1);
  Registers values(targets.size());
  for (Register& value : values) value = d.temporary(type.bits);
  d.emit(transfer(true, type, values.size()), values, {base}, {offset, space});
  for (size_t i = 0; i < values.size(); ++i) d.assign_extended(targets[i], values[i], type);
}

void decode_store(Decoder& d) {
  const Type type = d.type();
  const Space space = d.space();
  if (space == Space::Parameter || space == Space::Constant) d.refuse("this space is read-only");
  take_hints(d);
  Registers sources;
  for (const Operand& one : vector_operand(d, 1)) sources.push_back(d.truncated_source(one, type));
  const Handler handler = transfer(false, type, sources.size());
  const auto [base, offset] = d.address(0);
  sources.push_back(base);
  d.emit(handler, {}, sources, {offset, space});
}

enum Update : u32 { Add, Min, Max, And, Or, Xor, Exchange, Increment, CompareAndSwap };

template <class T>
T updated(u32 update, T old, T b, T c) {
  switch (update) {
    case Add: return old + b;
    case Min: return std::min(old, b);
    case Max: return std::max(old, b);
    case And: return old & b;
    case Or: return old | b;
    case Xor: return old ^ b;
    case Exchange: return b;
    case Increment: return old >= b ? 0 : old + 1;
    default: return old == b ? c : old;
  }
}

template <class T>
void atomic(Warp& warp, const Op& op, Mask mask) {
  const Places places = locate(warp, access_of(warp, op, 1, Access::Atomic, sizeof(T), mask));
  for_lanes(mask, [&](int lane) {
    T& place = *reinterpret_cast<T*>(places[lane]);
    const T value = updated<T>(warp.lanes<u32>(op, 2)[lane], place,
                               warp.lanes<Lane<T>>(op, 3)[lane], warp.lanes<Lane<T>>(op, 4)[lane]);
    warp.lanes<Lane<T>>(op, 0)[lane] = std::exchange(place, value);
  });
}

/// On integers alone: a sum of floats would depend on the order of the threads.
void decode_atomic(Decoder& d, bool gives_old) {
  const Type type = d.type();
  const Space space = d.space();
  take_hints(d);
  const int update = d.choice({"add", "min", "max", "and", "or", "xor", "exch", "inc", "cas"});
  if (update < 0) d.refuse("unknown operation");
  const int first = gives_old ? 1 : 0;
  const auto [base, offset] = d.address(first);
  const Register old = d.temporary(type.bits), b = d.source(first + 1, type);
  const Register c = update == CompareAndSwap ? d.source(first + 2, type) : b;
  d.emit(for_integer(type, []<class T>() { return atomic<T>; }), {old},
         {base, d.constant(update), b, c}, {offset, space});
  if (gives_old) d.assign(old);
}

/// The bytes move at once, which no thread can tell, since it may not look before it has waited.
template <u32 Bytes>
void start_copy(Warp& warp, const Op& op, Mask mask) {
  const u64* sources = warp.lanes<u64>(op, 1);
  const u32* lengths = warp.lanes<u32>(op, 2);
  const Places targets = locate(warp, access_of(warp, op, 0, Access::AsyncWrite, Bytes, mask));
  Mask whole = 0;
  for_lanes(mask, [&](int lane) {
    const u32 length = lengths[lane];
    whole |= length == Bytes ? 1U << lane : 0;
    if (length == Bytes) return;
    if (length > Bytes) fail(Status::LaunchFailed, "cp.async reads more than it writes");
    if (length > 0 && sources[lane] % Bytes != 0) {
      fail(Status::MisalignedAddress, "misaligned cp.async from ", hex(sources[lane]));
    }
    std::memset(targets[lane], 0, Bytes);
    if (length == 0) return;
    const Allocation& from =
        warp.grid.memory.require(sources[lane], length, Status::IllegalAddress);
    from.require_written(sources[lane], length);
    std::memcpy(targets[lane], from.at(sources[lane]), length);
  });
  const Places from = locate(warp, {Access::Read, Space::Global, Bytes, whole, sources, 0});
  for_lanes(whole, [&](int lane) { std::memcpy(targets[lane], from[lane], Bytes); });
}

void commit_copies(Warp& warp, const Op&, Mask mask) {
  for_lanes(mask, [&](int lane) { ++warp.committed_groups[lane]; });
}

void wait_for_copies(Warp& warp, const Op& op, Mask mask) {
  std::erase_if(warp.copies, [&](const Warp::Copy& copy) {
    const bool is_due = has_lane(mask, copy.lane) &&
                        copy.group + op.detail.number < warp.committed_groups[copy.lane];
    if (is_due) warp.shared.deliver(warp.first_thread + copy.lane, copy.address, copy.bytes);
    return is_due;
  });
}

/// It changes nothing, but its range must be valid.
void prefetch_range(Warp& warp, const Op& op, Mask mask) {
  for_lanes(mask, [&](int lane) {
    const u64 start = warp.lanes<u64>(op, 0)[lane] + op.detail.number;
    const u32 length = warp.lanes<u32>(op, 1)[lane];
    if (start % 16 != 0 || length % 16 != 0)
      fail(Status::MisalignedAddress, "misaligned bulk prefetch from ", hex(start));
    warp.grid.memory.require(start, length, Status::IllegalAddress);
  });
}

void decode_bulk_prefetch(Decoder& d) {
  d.require_target(90);
  if (!d.has("prefetch") || !d.has("L2") || !d.has("global")) d.refuse("unknown form");
  const auto [base, offset] = d.address(0);
  d.emit(prefetch_range, {}, {base, d.source(1, b32)}, {offset});
}

void decode_copy(Decoder& d) {
  if (!d.has("async")) d.refuse("unknown instruction");
  if (d.has("bulk")) return decode_bulk_prefetch(d);
  if (d.has("commit_group")) return d.emit(commit_copies, {}, {});
  if (d.has("wait_group")) return d.emit(wait_for_copies, {}, {}, {static_cast<s64>(d.literal(0))});
  if (d.has("wait_all")) {
    d.emit(commit_copies, {}, {});
    return d.emit(wait_for_copies, {}, {});
  }
  const int cache = d.choice({"ca", "cg"});
  if (cache < 0 || !d.has("global") || d.space() != Space::Shared) d.refuse("unknown form");
  take_hints(d);
  const u64 bytes = d.literal(2);
  Handler handler = bytes == 16 ? start_copy<16> : nullptr;
  if (cache == 0 && (bytes == 4 || bytes == 8))
    handler = bytes == 4 ? start_copy<4> : start_copy<8>;
  const auto [target, target_offset] = d.address(0);
  const auto [base, offset] = d.address(1);
  const Register source =
      d.compute(lanewise([](u64 a, u64 b) { return a + b; }), 64, {base, d.constant(offset, 64)});
  const Register length = d.operand_count() > 3 ? d.source(3, b32) : d.constant(bytes);
  d.emit(handler, {}, {target, source, length}, {target_offset, Space::Shared});
}

void convert_address(Decoder& d) {
  const Type type = d.type();
  const Space space = d.space();
  if (type.bits != 64 || space == Space::Generic || space == Space::Parameter)
    d.refuse("unknown form");
  const u64 window = space == Space::Shared  ? shared_window
                     : space == Space::Local ? local_window
                                             : 0;
  d.assign(d.compute(lanewise([](u64 a, u64 b) { return a + b; }), 64,
                     {d.source(1, type), d.constant(d.has("to") ? -window : window, 64)}));
}

void map_to_block(Warp& warp, const Op& op, Mask mask) {
  for_lanes(mask, [&](int lane) {
    const u32 address = warp.lanes<u32>(op, 1)[lane], rank = warp.lanes<u32>(op, 2)[lane];
    if (rank >= warp.cluster.size()) {
      fail(Status::IllegalAddress, "out of bounds: block ", rank, " of a cluster of ",
           warp.cluster.size());
    }
    warp.lanes<u32>(op, 0)[lane] = (rank + 1) * block_window + address % block_window;
  });
}

void decode_map_to_block(Decoder& d) {
  d.require_target(90);
  if (!d.has("shared::cluster") || !d.has("u32")) d.refuse("unknown form");
  d.assign(d.compute(map_to_block, 32, {d.source(1, b32), d.source(2, b32)}));
}

}  // namespace

void add_memory_instructions(Instructions& table) {
  table["ld"] = table["ldu"] = decode_load;
  table["st"] = decode_store;
  table["atom"] = [](Decoder& d) { decode_atomic(d, true); };
  table["red"] = [](Decoder& d) { decode_atomic(d, false); };
  table["cp"] = decode_copy;
  table["cvta"] = convert_address;
  table["mapa"] = decode_map_to_block;
  table["fence"] = take_hints;
  table["membar"] = [](Decoder& d) { d.choice({"cta", "gl", "sys"}); };
  table["prefetch"] = [](Decoder& d) {  // It is a hint, and faults at no address.
    d.space();
    d.choice({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
    d.address(0);
  };
}

}  // namespace simulator
