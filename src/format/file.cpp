#include "format/file.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "format/cuda_abi.h"
#include "format/plan_generated.h"
#include "support/error.h"
#include "support/parallel.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

/// The line ending shows up a transfer in text mode.
constexpr std::array<char, 8> magic{'T', 'E', 'N', 'O', 'N', '\0', '\r', '\n'};
/// docs/file-format.md says what may change without raising it.
constexpr std::uint32_t format_version = 3;
constexpr int64_t page_bytes = 4096;

struct Section {
  std::uint64_t offset;
  std::uint64_t bytes;
  std::uint64_t checksum;
};

/// Fills the first page. Each shard's weights come first; each target's plan and code follow.
struct Header {
  std::array<char, 8> magic;
  std::uint64_t checksum;  // of the rest of the page
  std::uint32_t version;
  std::uint16_t section_count;
  std::uint16_t shard_count;
  std::uint64_t file_bytes;
  std::array<Section, max_shards + 40> sections;
};
static_assert(sizeof(Header) <= page_bytes);

/// The oldest format whose runtime reads the plan rightly.
std::uint32_t version_needed(const plan::ProgramT& program) {
  const auto is_map = [](const auto& input) { return !input->keys.empty(); };
  const auto varies_in_rank = [](const auto& output) { return !output->has_rank; };
  if (program.lacks_variants || !program.named_weights.empty() || !program.other_graphs.empty() ||
      std::ranges::any_of(program.compound_inputs, is_map) ||
      std::ranges::any_of(program.outputs, varies_in_rank)) {
    return 3;
  }
  const auto has_initial_value = [](const auto& input) {
    return input->is_state && input->default_offset >= 0;
  };
  const bool starts_state = std::ranges::any_of(program.inputs, has_initial_value);
  return starts_state || program.architecture == cuda_architecture ? 2 : 1;
}

std::uint32_t version_needed(std::span<const TargetSections> targets) {
  std::uint32_t version = 1;
  for (const TargetSections& target : targets) {
    version = std::max(version, version_needed(*target.program));
    if (!target.program->job) continue;
    for (const auto& other : target.program->job->other_ranks)
      version = std::max(version, version_needed(*other));
  }
  return version;
}

std::uint64_t header_checksum(std::span<const std::byte> file) {
  return hash_bytes(file.first(page_bytes).subspan(offsetof(Header, version)));
}

/// A hash of the hashes of the section's pieces.
std::uint64_t checksum_of(const Section& section, const Mapping& file, int threads) {
  constexpr int64_t piece_bytes = int64_t{2} << 20;
  constexpr std::size_t pieces_per_drop = 4;
  // The pages stay in the system's cache, and come back if a run reads them.
  const auto let_go = [&] {
    if (file.is_of_file()) drop_pages(file.bytes());
  };
  const int64_t bytes = round_up(static_cast<int64_t>(section.bytes), page_bytes);
  std::vector<std::uint64_t> hashes(ceil_div(bytes, piece_bytes));
  for_each_in_parallel(hashes.size(), threads, [&](std::size_t i) {
    const int64_t start = static_cast<int64_t>(i) * piece_bytes;
    const auto piece =
        file.bytes().subspan(section.offset + start, std::min(piece_bytes, bytes - start));
    hashes[i] = hash_bytes(piece);
    if (i % pieces_per_drop == 0) let_go();
  });
  let_go();
  return hash_bytes(std::as_bytes(std::span(hashes)));
}

void write_header(Header header, const Mapping& file) {
  std::memcpy(file.data(), &header, sizeof header);
  header.checksum = header_checksum(file.bytes());
  std::memcpy(file.data(), &header, sizeof header);
}

Header read_header(std::span<const std::byte> file) {
  refuse_lfs_pointer(file);
  if (!is_tenon_file(file)) fail("not a .tenon file");
  if (file.size() < page_bytes) fail("the .tenon file is truncated: it ends inside its header");
  Header header{};
  std::memcpy(&header, file.data(), sizeof header);
  const bool is_whole = header.checksum == header_checksum(file);
  // A newer format may have another kind of checksum.
  if (header.version > format_version) {
    fail("the .tenon file {}has format version {}, which is newer than this Tenon's {}",
         is_whole ? "" : "is damaged, or ", header.version, format_version);
  }
  if (!is_whole) fail("the .tenon file is damaged: its header fails its checksum");
  if (header.version == 0)
    fail("the .tenon file is from before the first release; compile it again");
  if (header.file_bytes != file.size()) {
    fail("the .tenon file is {}: it has {} bytes, not {}",
         file.size() < header.file_bytes ? "truncated" : "damaged", file.size(), header.file_bytes);
  }
  return header;
}

void verify(const Section& section, std::string_view name, const Mapping& file, int threads) {
  if (section.checksum != checksum_of(section, file, threads))
    fail("the .tenon file is damaged: the checksum of its {} is wrong", name);
}

/// From a copy, since unpacking follows offsets that must not change once they have been checked.
std::unique_ptr<plan::ProgramT> read_plan(const Section& section, const Mapping& file,
                                          Checksums checksums, int threads) {
  const Mapping copy = Mapping::copy_of(file.bytes().subspan(
      section.offset, round_up(static_cast<int64_t>(section.bytes), page_bytes)));
  if (checksums != Checksums::Trust)
    verify({0, section.bytes, section.checksum}, "plan", copy, threads);
  return plan::UnPackProgram(copy.data());
}

/// In pieces, so that not even the largest weight is resident twice.
void copy_weight(const Tensor& weight, std::byte* place, const OnCopied& on_copied) {
  constexpr std::size_t piece_bytes = std::size_t{16} << 20;
  const std::span<const std::byte> bytes = bytes_in(weight);
  for (std::size_t start = 0; start < bytes.size(); start += piece_bytes) {
    const auto piece = bytes.subspan(start, std::min(piece_bytes, bytes.size() - start));
    std::memcpy(place + start, piece.data(), piece.size());
    if (on_copied) on_copied(weight, piece);
  }
}

/// Shards may share a weight, so only its last copy is reported.
void copy_weights(std::vector<WeightPool> shards, std::span<const Section> sections,
                  std::byte* file, const OnCopied& on_copied) {
  std::vector<std::vector<WeightPool::Entry>> entries;
  std::unordered_map<const std::byte*, int> copies_left;
  for (WeightPool& pool : shards) {
    for (const auto& entry : entries.emplace_back(std::move(pool).take()))
      ++copies_left[entry.tensor.data()];
  }
  for (std::size_t shard = 0; shard < entries.size(); ++shard) {
    for (WeightPool::Entry& entry : entries[shard]) {
      copy_weight(entry.tensor, file + sections[shard].offset + entry.offset,
                  --copies_left[entry.tensor.data()] == 0 ? on_copied : OnCopied());
      entry.tensor = {};
    }
  }
}

}  // namespace

std::uint64_t hash_of_ends(const Tensor& tensor) {
  const std::span<const std::byte> bytes = bytes_in(tensor);
  const std::size_t sample = std::min<std::size_t>(bytes.size(), 16 << 10);
  return hash_bytes(bytes.first(sample)) + 3 * hash_bytes(bytes.last(sample));
}

std::int64_t WeightPool::add(const Tensor& tensor) {
  const std::span<const std::byte> bytes = bytes_in(tensor);
  const std::uint64_t hash = hash_of_ends(tensor);
  for (auto [same, end] = by_hash_.equal_range(hash); same != end; ++same) {
    const Entry& entry = entries_[same->second];
    if (entry.tensor.bytes() == tensor.bytes() &&
        (bytes.empty() || entry.tensor.data() == bytes.data() ||
         std::memcmp(entry.tensor.data(), bytes.data(), bytes.size()) == 0)) {
      used_.insert(same->second);
      return entry.offset;
    }
  }
  by_hash_.emplace(hash, entries_.size());
  used_.insert(entries_.size());
  entries_.push_back({bytes_, tensor});
  bytes_ += round_up(tensor.bytes(), buffer_alignment);
  return entries_.back().offset;
}

std::int64_t WeightPool::add_replaceable(std::int64_t number, const Tensor& tensor) {
  const auto [entry, is_new] = by_number_.emplace(number, entries_.size());
  if (is_new) {
    entries_.push_back({bytes_, tensor});
    // Not even an empty one has the offset of the next.
    bytes_ += round_up(std::max<std::int64_t>(tensor.bytes(), 1), buffer_alignment);
  }
  return entries_[entry->second].offset;
}

std::int64_t WeightPool::use_replaceable(std::int64_t number) {
  const auto found = by_number_.find(number);
  if (found == by_number_.end()) fail("the replaceable weight number {} has no value", number);
  used_.insert(found->second);
  return entries_[found->second].offset;
}

std::int64_t WeightPool::take_bytes_used() {
  std::int64_t bytes = 0;
  for (const std::size_t entry : std::exchange(used_, {}))
    bytes += round_up(entries_[entry].tensor.bytes(), buffer_alignment);
  return bytes;
}

Mapping write_file(std::vector<WeightPool> shards, std::span<const TargetSections> targets,
                   const OnCopied& on_copied) {
  Header header{.magic = magic, .version = version_needed(targets), .file_bytes = page_bytes};
  const auto add_section = [&](std::size_t bytes) {
    header.sections.at(header.section_count++) = {header.file_bytes, bytes};
    header.file_bytes += round_up(static_cast<int64_t>(bytes), page_bytes);
  };
  for (const WeightPool& weights : shards) add_section(weights.bytes());
  header.shard_count = header.section_count;
  std::vector<flatbuffers::FlatBufferBuilder> plans(targets.size());
  for (std::size_t i = 0; i < targets.size(); ++i) {
    plans[i].Finish(plan::Program::Pack(plans[i], targets[i].program.get()));
    add_section(plans[i].GetSize());
    add_section(targets[i].code.size());
  }

  Mapping file = Mapping::anonymous(header.file_bytes);
  const auto start = [&](std::size_t section) {
    return file.data() + header.sections.at(section).offset;
  };
  copy_weights(std::move(shards), header.sections, file.data(), on_copied);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    std::memcpy(start(header.shard_count + 2 * i), plans[i].GetBufferPointer(), plans[i].GetSize());
    std::ranges::copy(targets[i].code, start(header.shard_count + 2 * i + 1));
  }
  for (Section& section : std::span(header.sections).first(header.section_count)) {
    section.checksum = checksum_of(section, file, /*threads=*/0);
  }
  write_header(header, file);
  return file;
}

Mapping copy_file(const Mapping& file, const ReplacedWeights& weights) {
  Mapping copy = Mapping::copy_of(file.bytes());
  Header header = read_header(copy.bytes());
  Section& section = header.sections[0];
  for (const auto& [offset, weight] : weights)
    copy_weight(weight, copy.data() + section.offset + offset, {});
  section.checksum = checksum_of(section, copy, /*threads=*/0);
  write_header(header, copy);
  return copy;
}

FileContents read_file(const Mapping& file, Checksums checksums, int threads) {
  const Header header = read_header(file.bytes());
  const auto section = [&](std::size_t number, std::string_view name, Checksums check) {
    const Section& entry = header.sections.at(number);
    if (check != Checksums::Trust) verify(entry, name, file, threads);
    return file.bytes().subspan(entry.offset, entry.bytes);
  };
  FileContents contents{.identity = header.checksum};
  const bool defers = checksums == Checksums::VerifyForOneRank && header.shard_count > 1;
  for (std::size_t i = 0; i < header.shard_count; ++i) {
    contents.weights.emplace_back(section(i, "weights", defers ? Checksums::Trust : checksums));
  }
  for (std::size_t i = header.shard_count; i + 1 < header.section_count; i += 2) {
    contents.targets.push_back({read_plan(header.sections.at(i), file, checksums, threads),
                                section(i + 1, "code", checksums)});
  }
  return contents;
}

void verify_shard(const Mapping& file, std::size_t shard, int threads) {
  verify(read_header(file.bytes()).sections.at(shard), "weights", file, threads);
}

bool is_same_file(const Mapping& file, std::uint64_t identity, int threads) try {
  return read_header(file.bytes()).checksum == identity &&
         read_file(file, Checksums::Verify, threads).identity == identity;
} catch (const Error&) {
  return false;
}

bool is_tenon_file(std::span<const std::byte> file) {
  return file.size() >= magic.size() && std::memcmp(file.data(), magic.data(), magic.size()) == 0;
}

}  // namespace tenon
