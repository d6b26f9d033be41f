#include "ptx/syntax.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <unordered_map>

namespace simulator {
namespace {

class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) { take(); }

  std::string_view peek() const { return next_; }
  int line() const { return line_; }

  std::string_view take() {
    const std::string_view taken = next_;
    if (ended_) refuse("the text ends too soon");
    skip_blanks();
    ended_ = rest_.empty();
    next_ = rest_.substr(0, token_length());
    rest_.remove_prefix(next_.size());
    return taken;
  }

  bool accept(std::string_view token) {
    if (next_ != token) return false;
    take();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse("expected ", token, " before ", next_);
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(Status::InvalidPtx, "line ", line_, ": ", parts...);
  }

 private:
  void skip_blanks() {
    while (!rest_.empty()) {
      size_t length = 1;
      if (rest_.starts_with("//")) {
        length = rest_.find('\n');
      } else if (rest_.starts_with("/*")) {
        length = std::min(rest_.find("*/"), rest_.size()) + 2;
      } else if (std::isspace(static_cast<u8>(rest_[0])) == 0) {
        return;
      }
      const std::string_view skipped = rest_.substr(0, length);
      line_ += std::ranges::count(skipped, '\n');
      rest_.remove_prefix(skipped.size());
    }
  }

  size_t token_length() const {
    if (rest_.starts_with('"')) return rest_.find('"', 1) + 1;
    size_t length = 0;
    while (length < rest_.size()) {
      const u8 c = rest_[length];
      if (std::isalnum(c) != 0 || c == '_' || c == '$' || c == '%' || c == '.') {
        ++length;
      } else if (rest_.substr(length, 2) == "::") {
        length += 2;
      } else {
        break;
      }
    }
    return std::max<size_t>(length, 1);
  }

  std::string_view rest_, next_;
  int line_ = 1;
  bool ended_ = false;
};

std::optional<Space> space_of_directive(std::string_view token) {
  if (token == ".global") return Space::Global;
  if (token == ".const") return Space::Constant;
  if (token == ".shared") return Space::Shared;
  if (token == ".local") return Space::Local;
  return std::nullopt;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(text) {}

  ModuleSyntax module() {
    ModuleSyntax module = header();
    while (!tokens_.peek().empty()) {
      if (tokens_.accept(".visible") || tokens_.accept(".weak")) continue;
      const bool is_extern = tokens_.accept(".extern");
      const std::string_view directive = tokens_.take();
      if (directive == ".entry") {
        module.entries.push_back(entry());
      } else if (const auto space = space_of_directive(directive)) {
        module.variables.push_back(variable(*space));
        module.variables.back().is_extern = is_extern;
        tokens_.expect(";");
      } else {
        tokens_.refuse("unknown directive ", directive);
      }
    }
    return module;
  }

 private:
  struct Registers {
    u64 first, count;
  };
  struct Scope {
    std::unordered_map<std::string_view, u64> single;
    std::unordered_map<std::string_view, Registers> numbered;
  };

  ModuleSyntax header() {
    tokens_.expect(".version");
    const std::string_view version = tokens_.take();
    if (version.size() != 3) tokens_.refuse("unknown version ", version);
    tokens_.expect(".target");
    const std::string_view target = tokens_.take();
    if (!target.starts_with("sm_")) tokens_.refuse("unknown target ", target);
    tokens_.expect(".address_size");
    tokens_.expect("64");
    return {.version = (version[0] - '0') * 10 + version[2] - '0',
            .target = static_cast<int>(digits(target.substr(3), 10))};
  }

  u64 digits(std::string_view text, int base) const {
    u64 value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
    if (error != std::errc() || end != text.end()) tokens_.refuse("bad number ", text);
    return value;
  }

  Operand literal() {
    const bool negative = tokens_.accept("-");
    std::string_view text = tokens_.take();
    const int prefix = text.size() > 2 && text[0] == '0' ? std::tolower(text[1]) : 0;
    if (prefix == 'f' && !negative) return {Operand::Float32, digits(text.substr(2), 16)};
    if (prefix == 'd' && !negative) return {Operand::Float64, digits(text.substr(2), 16)};
    if (text.ends_with('U')) text.remove_suffix(1);
    const u64 value =
        prefix == 'x' ? digits(text.substr(2), 16) : digits(text, text.starts_with('0') ? 8 : 10);
    return {Operand::Integer, negative ? -value : value};
  }

  u64 number() { return literal().value; }

  Type type() {
    const std::string_view token = tokens_.take();
    const auto type = Type::named(token.substr(1));
    if (!type) tokens_.refuse("unknown type ", token);
    return *type;
  }

  Variable variable(Space space) {
    Variable variable{.space = space};
    if (tokens_.accept(".align")) variable.alignment = number();
    const u64 element = type().bits / 8;
    variable.alignment = std::max(variable.alignment, element);
    if (tokens_.accept(".ptr")) {
      tokens_.accept(".global");
      if (tokens_.accept(".align")) number();
    }
    variable.name = tokens_.take();
    variable.bytes = element;
    if (tokens_.accept("[")) {
      variable.bytes *= tokens_.peek() == "]" ? 0 : number();
      tokens_.expect("]");
    }
    if (tokens_.accept("=")) {
      const bool braced = tokens_.accept("{");
      do {
        const u64 value = number();
        for (u64 byte = 0; byte < element; ++byte) variable.initial.push_back(value >> 8 * byte);
      } while (braced && tokens_.accept(","));
      if (braced) tokens_.expect("}");
      if (variable.initial.size() > variable.bytes) tokens_.refuse("too many initial values");
    }
    return variable;
  }

  u64 thread_count() {
    u64 count = number();
    while (tokens_.accept(",")) count *= number();
    return count;
  }

  Entry entry() {
    Entry entry{.name = tokens_.take()};
    tokens_.expect("(");
    while (!tokens_.accept(")")) {
      tokens_.expect(".param");
      entry.variables.push_back(variable(Space::Parameter));
      tokens_.accept(",");
    }
    while (!tokens_.accept("{")) {
      const std::string_view directive = tokens_.take();
      if (directive == ".maxntid") {
        entry.max_threads = thread_count();
      } else if (directive == ".reqntid") {
        entry.required_threads = thread_count();
      } else if (directive == ".minnctapersm" || directive == ".maxnreg") {
        number();
      } else {
        tokens_.refuse("unknown directive ", directive);
      }
    }
    scope(entry);
    return entry;
  }

  void scope(Entry& entry) {
    scopes_.emplace_back();
    while (!tokens_.accept("}")) {
      if (tokens_.accept("{")) {
        scope(entry);
      } else if (tokens_.accept(".reg")) {
        registers(entry, type());
      } else if (tokens_.peek().starts_with(".reg.")) {
        const auto joined = Type::named(tokens_.take().substr(5));
        if (!joined) tokens_.refuse("unknown type of register");
        registers(entry, *joined);
      } else if (tokens_.accept(".pragma")) {
        tokens_.take();
        tokens_.expect(";");
      } else if (const auto space = space_of_directive(tokens_.peek())) {
        tokens_.take();
        entry.variables.push_back(variable(*space));
        tokens_.expect(";");
      } else {
        entry.statements.push_back(statement());
      }
    }
    scopes_.pop_back();
  }

  void registers(Entry& entry, Type type) {
    do {
      const std::string_view name = tokens_.take();
      Registers declared{entry.register_bits.size(), 1};
      if (tokens_.accept("<")) {
        declared.count = number();
        tokens_.expect(">");
        scopes_.back().numbered[name] = declared;
      } else {
        scopes_.back().single[name] = declared.first;
      }
      entry.register_bits.resize(declared.first + declared.count, type.bits);
    } while (tokens_.accept(","));
    tokens_.expect(";");
  }

  Statement statement() {
    Statement statement{.line = tokens_.line()};
    if (tokens_.accept("@")) statement.guard = operand();
    statement.name = tokens_.take();
    statement.is_label = tokens_.accept(":");
    if (statement.is_label || tokens_.accept(";")) return statement;
    do {
      Operand next = operand();
      if (tokens_.accept("|")) next = {.kind = Operand::List, .parts = {next, operand()}};
      statement.operands.push_back(std::move(next));
    } while (tokens_.accept(","));
    tokens_.expect(";");
    return statement;
  }

  Operand operand() {
    if (tokens_.accept("[")) {
      Operand address{.kind = Operand::Address, .parts = {operand()}};
      if (tokens_.accept("+")) address.value = number();
      tokens_.expect("]");
      return address;
    }
    if (tokens_.accept("{")) {
      Operand list{Operand::List};
      do {
        list.parts.push_back(operand());
      } while (tokens_.accept(","));
      tokens_.expect("}");
      return list;
    }
    if (tokens_.peek().find_first_of("-0123456789") == 0) return literal();
    const bool negated = tokens_.accept("!");
    Operand named = resolve(tokens_.take());
    named.negated = negated;
    return named;
  }

  Operand resolve(std::string_view name) const {
    const size_t stem = name.find_last_not_of("0123456789") + 1;
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->single.find(name); found != scope->single.end()) {
        return {Operand::Register, found->second, name};
      }
      const auto found = scope->numbered.find(name.substr(0, stem));
      if (found == scope->numbered.end() || stem == name.size()) continue;
      const u64 index = digits(name.substr(stem), 10);
      if (index < found->second.count)
        return {Operand::Register, found->second.first + index, name};
    }
    return {.kind = Operand::Name, .name = name};
  }

  Tokens tokens_;
  std::vector<Scope> scopes_;
};

}  // namespace

std::optional<Type> Type::named(std::string_view name) {
  static const std::unordered_map<std::string_view, Type> types = {
      {"b8", {Bits, 8}},       {"b16", {Bits, 16}},          {"b32", {Bits, 32}},
      {"b64", {Bits, 64}},     {"u8", {Unsigned, 8}},        {"u16", {Unsigned, 16}},
      {"u32", {Unsigned, 32}}, {"u64", {Unsigned, 64}},      {"s8", {Signed, 8}},
      {"s16", {Signed, 16}},   {"s32", {Signed, 32}},        {"s64", {Signed, 64}},
      {"f16", {Float, 16}},    {"f32", {Float, 32}},         {"f64", {Float, 64}},
      {"bf16", {BFloat, 16}},  {"f16x2", {Float, 32, true}}, {"bf16x2", {BFloat, 32, true}},
      {"pred", pred}};
  const auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

ModuleSyntax parse_module(std::string_view text) { return Parser(text).module(); }

}  // namespace simulator
