// The structures of DLPack 1, by which array libraries lend each other their memory.
#pragma once

#include <cstdint>

namespace tenon::dlpack {

struct Version {
  std::uint32_t major = 1;
  std::uint32_t minor = 1;
};

enum class DeviceKind : std::int32_t { Cpu = 1, Cuda = 2 };

enum class TypeCode : std::uint8_t {
  Int = 0,
  UInt = 1,
  Float = 2,
  BFloat = 4,
  Bool = 6,
  F8E4M3FN = 10,
  F8E4M3FNUZ = 11,
  F8E5M2 = 12,
  F8E5M2FNUZ = 13,
  F8E8M0 = 14,
};

struct Type {
  TypeCode code;
  std::uint8_t bits;
  std::uint16_t lanes = 1;

  bool operator==(const Type&) const = default;
};

struct Array {
  void* data;
  DeviceKind device;
  std::int32_t ordinal;
  std::int32_t rank;
  Type type;
  const std::int64_t* shape;
  /// In elements. Null for a dense array in row-major order.
  const std::int64_t* strides;
  std::uint64_t byte_offset;
};

/// What a capsule holds. Whoever takes it renames the capsule, and later calls `release`.
struct Loan {
  static constexpr const char* name = "dltensor_versioned";
  static constexpr const char* used_name = "used_dltensor_versioned";
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t copied = 2;

  Version version;
  void* context;
  void (*release)(Loan*);
  std::uint64_t flags;
  Array array;
};

/// The same, from before DLPack had versions.
struct OldLoan {
  static constexpr const char* name = "dltensor";
  static constexpr const char* used_name = "used_dltensor";

  Array array;
  void* context;
  void (*release)(OldLoan*);
};

/// The functions in a type's `__dlpack_c_exchange_api__`, which run no Python code. Each gives 0,
/// or sets a Python exception.
struct Exchange {
  static constexpr const char* name = "dlpack_exchange_api";

  Version version;
  const Exchange* older;
  void* allocate;
  /// It leaves the ordering of streams to the caller.
  int (*lend)(void* object, Loan** loan);
  void* adopt;
  void* describe;
  int (*current_stream)(DeviceKind device, std::int32_t ordinal, void** stream);
};

}  // namespace tenon::dlpack
