// Kernels on strings, which they read from the run's pool and add to it.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "runtime/host/distinct_strings.h"
#include "runtime/host/kernels.h"
#include "support/error.h"
#include "support/string_pool.h"
#include "support/text.h"
#include "support/utf8.h"

namespace tenon::host {
namespace {

using Text = std::string_view;

bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

Text trimmed(Text text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

Text string_at(const HostCall& call, std::size_t input, std::size_t i) {
  return call.strings->text(static_cast<const int64_t*>(call.inputs[input].data)[i]);
}

/// Fills the result with the strings that `make` gives for each position.
template <class Make>
void make_strings(const HostCall& call, Make make) {
  const auto result = elements<int64_t>(call.result);
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = call.strings->intern(make(i));
}

class Splitter {
 public:
  explicit Splitter(const HostCall& call)
      : delimiter_(call.attribute("delimiter").text), max_splits_(integer(call, "max_splits")) {}

  /// The list lasts until the next call.
  std::span<const Text> pieces_of(Text text) {
    pieces_.clear();
    const bool by_spaces = delimiter_.empty();
    if (by_spaces) text = trimmed(text);
    if (by_spaces && text.empty()) return {};
    while (std::ssize(pieces_) != max_splits_) {
      const std::size_t end =
          by_spaces ? std::ranges::find_if(text, is_space) - text.begin() : text.find(delimiter_);
      if (end >= text.size()) break;
      pieces_.push_back(text.substr(0, end));
      text = by_spaces ? trimmed(text.substr(end)) : text.substr(end + delimiter_.size());
    }
    pieces_.push_back(text);
    return pieces_;
  }

 private:
  Text delimiter_;
  int64_t max_splits_;
  std::vector<Text> pieces_;
};

std::string float_text(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-INF" : "INF";
  return fmt::format("{:.8g}", value);
}

template <class T>
T parse(Text given) {
  Text text = trimmed(given);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc() && end == text.end()) return value;
  if constexpr (std::is_integral_v<T>) {
    const double whole = std::trunc(parse<double>(given));
    const double limit = std::ldexp(1.0, std::numeric_limits<T>::digits);
    // The least int64 was read above, so here its double stands for something lower.
    if (std::abs(whole) < limit && (std::is_signed_v<T> || whole >= 0)) return whole;
  } else if (error != std::errc::result_out_of_range) {
    fail("{} is not a number", quote(given));
  }
  fail("the number {} is out of range", quote(given));
}

template <class T>
void parse_all(const HostCall& call) {
  const auto result = elements<T>(call.result);
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = parse<T>(string_at(call, 0, i));
}

}  // namespace

void join_strings(const HostCall& call) {
  std::string joined;
  make_strings(call, [&](std::size_t i) -> Text {
    return joined.assign(string_at(call, 0, i)).append(string_at(call, 1, i));
  });
}

void count_pieces(const HostCall& call) {
  Splitter splitter(call);
  map_distinct<int64_t>(call, [&](Text text) { return std::ssize(splitter.pieces_of(text)); });
}

void split_strings(const HostCall& call) {
  Splitter splitter(call);
  // Text that is cut into characters has few distinct pieces, which a table finds sooner.
  std::array<int64_t, 256> id_of_byte{};
  const auto id_of = [&](Text piece) {
    if (piece.size() != 1) return call.strings->intern(piece);
    int64_t& id = id_of_byte[static_cast<std::uint8_t>(piece[0])];
    return id != 0 ? id : id = call.strings->intern(piece);
  };
  for (int64_t i = 0; i < call.result.shape[0]; ++i) {
    const auto ids = row(elements<int64_t>(call.result), i, call.result.shape[1]);
    const auto pieces = splitter.pieces_of(string_at(call, 0, i));
    for (std::size_t k = 0; k < ids.size(); ++k) ids[k] = k < pieces.size() ? id_of(pieces[k]) : 0;
  }
}

void map_characters(const HostCall& call) {
  const auto from = elements<const std::int32_t>(call.inputs[1]);
  const auto to = elements<const std::int32_t>(call.inputs[2]);
  const auto image_of = [&](std::int32_t code) {
    const auto found = std::ranges::lower_bound(from, code);
    return found != from.end() && *found == code ? to[found - from.begin()] : code;
  };
  std::array<std::int32_t, 0x80> of_ascii;
  std::iota(of_ascii.begin(), of_ascii.end(), 0);
  for (std::size_t i = 0; i < from.size() && static_cast<std::size_t>(from[i]) < of_ascii.size();
       ++i)
    of_ascii[from[i]] = to[i];
  std::string mapped;
  map_distinct<int64_t>(call, [&](Text text) {
    mapped.clear();
    for (Text rest = text; !rest.empty();) {
      if (const auto byte = static_cast<std::uint8_t>(rest[0]);
          byte < 0x80 && of_ascii[byte] < 0x80) {
        mapped.push_back(static_cast<char>(of_ascii[byte]));
        rest.remove_prefix(1);
        continue;
      }
      const std::int32_t code = take_code_point(rest);
      if (code == invalid_code_point) fail("string {} is not valid UTF-8", quote(text));
      append_code_point(mapped, image_of(code));
    }
    return call.strings->intern(mapped);
  });
}

void rank_strings(const HostCall& call) {
  const auto ranks = elements<int64_t>(call.result);
  const auto text = [&](std::size_t i) { return string_at(call, 0, i); };
  std::vector<std::size_t> order(ranks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, text);
  int64_t rank = 0;
  for (std::size_t i = 0; i < order.size(); ++i) {
    if (i > 0 && text(order[i]) != text(order[i - 1])) ++rank;
    ranks[order[i]] = rank;
  }
}

void format_numbers(const HostCall& call) {
  const TensorView& x = call.inputs[0];
  make_strings(call, [&](std::size_t i) {
    if (x.dtype == DType::F64) return float_text(elements<double>(x)[i]);
    if (x.dtype == DType::U64) return std::to_string(elements<std::uint64_t>(x)[i]);
    return std::to_string(elements<int64_t>(x)[i]);
  });
}

void parse_numbers(const HostCall& call) {
  switch (call.result.dtype) {
    case DType::F64: return parse_all<double>(call);
    case DType::U64: return parse_all<std::uint64_t>(call);
    default: return parse_all<int64_t>(call);
  }
}

}  // namespace tenon::host
