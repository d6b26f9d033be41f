// The .tenon container: a header, then page-aligned sections, each with a checksum that also covers
// its padding. There is a section of weights for each shard, and a plan and a code blob for each
// target.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "support/mapping.h"
#include "tenon/tensor.h"

namespace tenon {

namespace plan {
struct ProgramT;
}

/// Enough to tell weights apart, without making them resident.
std::uint64_t hash_of_ends(const Tensor& tensor);

/// Lays tensors out in the order in which they are first added, and stores equal ones once.
class WeightPool {
 public:
  struct Entry {
    std::int64_t offset;
    Tensor tensor;
  };

  /// The tensor's offset in the section.
  std::int64_t add(const Tensor& tensor);
  /// The same for a weight that may be replaced, which shares its place with no other.
  std::int64_t add_replaceable(std::int64_t number, const Tensor& tensor);
  /// The offset of such a weight. It counts as used.
  std::int64_t use_replaceable(std::int64_t number);
  std::int64_t bytes() const { return bytes_; }
  /// Of the tensors that were added, as new ones or again, since this was last asked.
  std::int64_t take_bytes_used();
  std::vector<Entry> take() && { return std::move(entries_); }

 private:
  std::vector<Entry> entries_;
  std::unordered_multimap<std::uint64_t, std::size_t> by_hash_;
  std::unordered_map<std::int64_t, std::size_t> by_number_;
  std::unordered_set<std::size_t> used_;
  std::int64_t bytes_ = 0;
};

struct TargetSections {
  std::shared_ptr<const plan::ProgramT> program;
  std::span<const std::byte> code;
};

/// Hears of each piece of a weight that has been copied and will not be read again.
using OnCopied = std::function<void(const Tensor& weight, std::span<const std::byte> piece)>;

inline constexpr int max_shards = 128;

/// Lets go of each weight as soon as it is copied.
Mapping write_file(std::vector<WeightPool> shards, std::span<const TargetSections> targets,
                   const OnCopied& on_copied);

/// By their offsets in the section of weights.
using ReplacedWeights = std::map<std::int64_t, Tensor>;

/// A copy of a file of one shard, with other weights.
Mapping copy_file(const Mapping& file, const ReplacedWeights& weights);

struct FileContents {
  /// The same for two files only if they are equal.
  std::uint64_t identity;
  /// By shard.
  std::vector<std::span<const std::byte>> weights;
  std::vector<TargetSections> targets;
};

enum class Checksums : std::uint8_t {
  Verify,
  /// The same, but the weights of several shards are left to `verify_shard`.
  VerifyForOneRank,
  Trust,
};
/// The spans point into `file`. Checking a mapped file leaves none of it resident, so the rows of
/// an embedding that no run reads cost no memory.
FileContents read_file(const Mapping& file, Checksums checksums, int threads);

/// Checks one shard's weights, and reads no others.
void verify_shard(const Mapping& file, std::size_t shard, int threads);

/// Whether the file is whole, and equal to the one that had this identity.
bool is_same_file(const Mapping& file, std::uint64_t identity, int threads);

/// Whether the bytes start as a .tenon file does.
bool is_tenon_file(std::span<const std::byte> file);

}  // namespace tenon
