// How a compiled decoder is called. The language front end writes these names, and generation reads
// them.
//
// A run takes `rows` tokens from any number of sequences:
//
//     tokens     i64[rows]
//     sequences  i64[rows]     each row's line in the page tables, in rising order
//     positions  i64[rows]     consecutive within a sequence
//     wanted     i64[picks]    the rows whose logits are computed. It may be empty
//     logits     f32[picks, vocabulary]
//
// Layers with the same window W form a group, where 0 stands for no window. A group has a table
// `pages.W`, i64[lines, columns], whose entry c is the page that holds a sequence's positions from
// c * page_tokens on. Only the entries that the run's rows can see are read. Its pools are the
// inputs whose names start with `cache.W.`. The first axis of each is the page, and the run updates
// them where they lie.
#pragma once

#include <cstdint>

namespace tenon::language_ports {

/// A page of keys is as wide as a register tile of AVX-512.
inline constexpr std::int64_t page_tokens = 64;

inline constexpr const char* tokens = "tokens";
inline constexpr const char* sequences = "sequences";
inline constexpr const char* positions = "positions";
inline constexpr const char* wanted = "wanted";
inline constexpr const char* logits = "logits";
inline constexpr const char* table_prefix = "pages.";
inline constexpr const char* pool_prefix = "cache.";

// Keys of the model's metadata.
/// The most positions that a sequence may have.
inline constexpr const char* context = "language.context";
/// A JSON object with what turns text into tokens. See docs/language.md.
inline constexpr const char* text = "language.text";

}  // namespace tenon::language_ports
