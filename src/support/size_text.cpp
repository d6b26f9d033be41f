#include "support/size_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "support/size_values.h"
#include "support/text.h"
#include "tenon/support/shape.h"

namespace tenon {
namespace {

constexpr std::size_t line_length = 80;
/// Leaves room for the rest of a sentence.
constexpr std::size_t max_formula_length = 60;
/// Among several that would not fit a line.
constexpr std::size_t max_listed_formula_length = 30;

/// Stops soon after `limit` characters, since a formula can be exponentially longer than its size.
class FormulaWriter {
 public:
  explicit FormulaWriter(std::size_t limit) : limit_(limit) {}

  std::string text_of(const Size& size) && {
    write(size);
    return std::move(text_);
  }

 private:
  void write(const Size& size) {
    bool is_first = true;
    for (const Size::Term& term : size.terms()) {
      if (text_.size() > limit_) return;
      write(term, std::exchange(is_first, false));
    }
    if (size.constant() != 0 || is_first) write({size.constant(), {}}, is_first);
  }

  void write(const Size::Term& term, bool is_first) {
    std::string digits = std::to_string(term.coefficient);
    if (term.coefficient < 0) {
      digits.erase(0, 1);
      text_ += is_first ? "-" : " - ";
    } else if (!is_first) {
      text_ += " + ";
    }
    const bool shows_digits = term.factors.empty() || digits != "1";
    if (shows_digits) text_ += digits;
    for (const auto& atom : term.factors) {
      if (shows_digits || &atom != term.factors.data()) text_ += '*';
      write(*atom);
    }
  }

  void write(const Atom& atom) {
    if (atom.kind == Atom::Kind::Symbol || atom.kind == Atom::Kind::Axis) {
      text_ += atom.kind == Atom::Kind::Symbol ? atom.name : fmt::format("#{}", atom.id);
      return;
    }
    text_.append(name_of(atom.kind)).append("(");
    for (const Size& operand : atom.operands) {
      if (&operand != atom.operands.data()) text_ += ", ";
      write(operand);
    }
    text_ += ')';
  }

  std::size_t limit_;
  std::string text_;
};

/// A symbol is always its name, which is also how the compiler tells it from others.
std::string formula_or_figure(const Size& size, std::size_t limit,
                              const std::function<std::string(const Size&)>& figure) {
  const std::string formula = FormulaWriter(line_length).text_of(size);
  const Atom* atom = size.as_atom();
  if (formula.size() <= limit || (atom != nullptr && atom->kind == Atom::Kind::Symbol))
    return formula;
  const std::string shorter = figure(size);
  return formula.size() <= std::min(shorter.size(), line_length) ? formula : shorter;
}

}  // namespace

std::string example_of(const Size& size) {
  const auto* usual =
      std::ranges::find_if(typical_sizes, [&](int64_t each) { return SizeValues(each)(size) > 0; });
  const SizeValues values(usual != typical_sizes.end() ? *usual : typical_sizes.front());
  const int64_t value = values(size);
  const std::vector<std::pair<std::string, int64_t>> symbols(values.guessed().begin(),
                                                             values.guessed().end());
  return fmt::format("({} when {})", value, values_text(symbols));
}

std::string formula_of(const Size& size) { return FormulaWriter(SIZE_MAX).text_of(size); }

std::string formula_of(std::span<const Size> sizes) {
  return "[" + join(sizes, ",", [](const Size& size) { return formula_of(size); }) + "]";
}

std::string Size::str() const {
  if (is_constant()) return std::to_string(constant_);
  return formula_or_figure(*this, max_formula_length, example_of);
}

std::vector<std::string> texts_of(std::span<const Size> sizes,
                                  const std::function<std::string(const Size&)>& figure) {
  std::vector<std::string> texts;
  for (const std::size_t limit : {max_formula_length, max_listed_formula_length}) {
    texts.clear();
    for (const Size& size : sizes) texts.push_back(formula_or_figure(size, limit, figure));
    if (join(texts, ",").size() + 2 <= line_length) break;
  }
  return texts;
}

std::string list_text(std::span<const Size> sizes) {
  return "[" + join(texts_of(sizes), ",") + "]";
}

std::string values_text(std::span<const std::pair<std::string, int64_t>> symbols) {
  std::string text;
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    const std::string entry = fmt::format("{}={}", symbols[i].first, symbols[i].second);
    if (i > 0 && text.size() + entry.size() > line_length)
      return fmt::format("{} and {} more", text, symbols.size() - i);
    text += (i > 0 ? ", " : "") + entry;
  }
  return text;
}

std::string bytes_text(double bytes) {
  const char* unit = "bytes";
  for (const char* larger : {"KB", "MB", "GB", "TB", "PB", "EB"}) {
    if (bytes < 999.5) break;
    bytes /= 1000;
    unit = larger;
  }
  return fmt::format("{:.3g} {}", bytes, unit);
}

}  // namespace tenon
