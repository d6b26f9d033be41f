// A block of a device's memory that is kept from run to run.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

namespace tenon {

class Memory;

class Storage {
 public:
  explicit Storage(Memory& memory) : memory_(&memory) {}
  Storage(Storage&&) = default;
  Storage& operator=(Storage&&) = default;

  std::byte* data() const { return block_.get(); }

  /// Makes room for `bytes`. If it has to grow, what it held gives way to new memory.
  std::byte* reserve(std::int64_t bytes) {
    needed_ = std::max(needed_, bytes);
    if (bytes > capacity_) replace(bytes);
    return data();
  }
  /// The same, but it keeps what it held, and grows by doubling.
  std::byte* extend(std::int64_t bytes);
  /// Gives the memory back once several runs in a row have needed only a small part of it.
  void end_run() {
    if (capacity_ >= least_to_release) consider_releasing();
    needed_ = 0;
  }
  /// Gives it back now.
  void release();

 private:
  /// Below this, allocating the memory again would cost more than it is worth.
  static constexpr std::int64_t least_to_release = std::int64_t{1} << 20;

  void replace(std::int64_t bytes);
  void consider_releasing();

  Memory* memory_;
  std::shared_ptr<std::byte> block_;
  std::int64_t capacity_ = 0;
  std::int64_t needed_ = 0;  // the most in this run
  int roomy_runs_ = 0;
};

/// `count` blocks, which are all empty.
std::vector<Storage> storages_in(Memory& memory, std::size_t count);

}  // namespace tenon
