// Turns a function of one thread's values into an operation on a warp.
#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "machine/warp.h"

namespace simulator {

/// What holds one lane of a value of type T.
template <class T>
using Lane = std::conditional_t<sizeof(T) == 8, u64, u32>;
template <class T>
using Lanes = std::array<T, warp_size>;

template <class T>
T from_lane(Lane<T> bits) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<T>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

/// Single precision has one NaN for a result, whatever the operands were.
template <class T>
Lane<T> to_lane(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::isnan(value) ? 0x7fffffff : std::bit_cast<u32>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<u64>(value);
  } else {
    return static_cast<Lane<T>>(value);
  }
}

template <class T>
[[gnu::noinline]] void write_some_lanes(T* __restrict target, const T* __restrict values,
                                        Mask mask) {
  for (int lane = 0; lane < warp_size; ++lane) {
    const T keep = T{mask >> lane & 1} - 1;
    target[lane] = (target[lane] & keep) | (values[lane] & ~keep);
  }
}

template <class T>
void write_lanes(Warp& warp, const Op& op, int index, const Lanes<T>& values, Mask mask) {
  if (mask == all_lanes) {
    std::memcpy(warp.lanes<T>(op, index), values.data(), sizeof values);
  } else {
    write_some_lanes(warp.lanes<T>(op, index), values.data(), mask);
  }
}

inline Mask true_lanes(const u32* predicate) {
  Mask mask = 0;
  for (int lane = 0; lane < warp_size; ++lane) mask |= (predicate[lane] & 1) << lane;
  return mask;
}

template <class Function, class Result, class... Sources, size_t... Index>
Handler make_lanewise(Result (Function::*)(Sources...) const, std::index_sequence<Index...>) {
  return [](Warp& warp, const Op& op, Mask mask) {
    alignas(32) Lanes<Lane<Result>> results;
    for (int lane = 0; lane < warp_size; ++lane) {
      results[lane] = to_lane(
          Function()(from_lane<Sources>(warp.lanes<Lane<Sources>>(op, Index + 1)[lane])...));
    }
    write_lanes(warp, op, 0, results, mask);
  };
}

template <class Function, class Result, class... Sources>
Handler make_lanewise(Result (Function::*call)(Sources...) const) {
  return make_lanewise(call, std::index_sequence_for<Sources...>());
}

/// The function also runs on what idle lanes hold, so it must be defined for all values.
template <class Function>
Handler lanewise(Function) {
  return make_lanewise(&Function::operator());
}

/// Calls `make.operator()<T>()` with the C++ type for an integer type of 16 bits or more.
template <class Make>
Handler for_integer(Type type, Make make) {
  const bool is_signed = type.kind == Type::Signed;
  if (type.is_float()) return nullptr;
  switch (type.bits) {
    case 16: return is_signed ? make.template operator()<s16>() : make.template operator()<u16>();
    case 32: return is_signed ? make.template operator()<s32>() : make.template operator()<u32>();
    case 64: return is_signed ? make.template operator()<s64>() : make.template operator()<u64>();
    default: return nullptr;
  }
}

/// The same for f32 and f64.
template <class Make>
Handler for_float(Type type, Make make) {
  if (type == f32) return make.template operator()<float>();
  return type == f64 ? make.template operator()<double>() : nullptr;
}

}  // namespace simulator
