// Files of release 0.1 hold a regular expression as a nondeterministic automaton, which starts in
// its first state. This follows all its paths at once, so each character visits each state at most
// once, and nothing recurses.
#include <algorithm>

#include "runtime/host/kernels.h"
#include "support/string_pool.h"
#include "support/utf8.h"

namespace tenon::host {
namespace {

struct CodeRange {
  std::int32_t first;
  std::int32_t last;
};

struct AutomatonState {
  enum class Kind : std::int32_t {
    Read,    // a character in the sorted ranges from `a` to below `b`, and go to the next state
    Fork,    // go to both `a` and `b`
    Assert,  // go to the next state, if the position is of the sort `a`
    Accept,
  };
  enum class Position : std::uint8_t {
    TextStart,
    TextEnd,
    LineStart,
    LineEnd,
    WordEdge,
    NoWordEdge,
  };

  Kind kind;
  std::int32_t a = 0;
  std::int32_t b = 0;
};

using Kind = AutomatonState::Kind;
using Position = AutomatonState::Position;

bool is_word(char c) {
  return (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || c == '_';
}

bool is_at(Position position, std::string_view text, std::size_t at) {
  const char before = at == 0 ? '\n' : text[at - 1];
  const char after = at == text.size() ? '\n' : text[at];
  switch (position) {
    case Position::TextStart: return at == 0;
    case Position::TextEnd: return at == text.size();
    case Position::LineStart: return before == '\n';
    case Position::LineEnd: return after == '\n';
    case Position::WordEdge: return is_word(before) != is_word(after);
    case Position::NoWordEdge: break;
  }
  return is_word(before) == is_word(after);
}

class Matcher {
 public:
  Matcher(std::span<const AutomatonState> states, std::span<const CodeRange> ranges)
      : states_(states), ranges_(ranges), visited_in_(states.size()) {}

  bool matches(std::string_view text) {
    pending_ = {0};
    for (std::string_view rest = text; !pending_.empty();) {
      const bool accepts = follow_pending(text, text.size() - rest.size());
      if (rest.empty()) return accepts;
      const std::int32_t code = take_code_point(rest);
      for (const std::int32_t state : readers_) {
        if (reads(states_[state], code)) pending_.push_back(state + 1);
      }
    }
    return false;
  }

 private:
  /// Finds the states that can be reached without reading. Returns whether one of them accepts.
  bool follow_pending(std::string_view text, std::size_t at) {
    bool accepts = false;
    ++round_;
    readers_.clear();
    while (!pending_.empty()) {
      const std::int32_t number = pending_.back();
      pending_.pop_back();
      if (visited_in_[number] == round_) continue;
      visited_in_[number] = round_;
      switch (const AutomatonState& state = states_[number]; state.kind) {
        case Kind::Read: readers_.push_back(number); break;
        case Kind::Fork: pending_.insert(pending_.end(), {state.a, state.b}); break;
        case Kind::Assert:
          if (is_at(static_cast<Position>(state.a), text, at)) pending_.push_back(number + 1);
          break;
        case Kind::Accept: accepts = true; break;
      }
    }
    return accepts;
  }

  bool reads(const AutomatonState& state, std::int32_t code) const {
    const auto ranges = ranges_.subspan(state.a, state.b - state.a);
    const auto found = std::ranges::lower_bound(ranges, code, {}, &CodeRange::last);
    return found != ranges.end() && found->first <= code;
  }

  std::span<const AutomatonState> states_;
  std::span<const CodeRange> ranges_;
  int64_t round_ = 0;
  std::vector<int64_t> visited_in_;
  std::vector<std::int32_t> pending_;
  std::vector<std::int32_t> readers_;
};

}  // namespace

void match_strings(const HostCall& call) {
  Matcher matcher(records<AutomatonState>(call.inputs[1]), records<CodeRange>(call.inputs[2]));
  std::ranges::transform(elements<int64_t>(call.inputs[0]), elements<bool>(call.result).begin(),
                         [&](int64_t id) { return matcher.matches(call.strings->text(id)); });
}

}  // namespace tenon::host
