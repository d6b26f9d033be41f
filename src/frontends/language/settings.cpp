#include "frontends/language/settings.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cfloat>

#include "support/error.h"
#include "support/text.h"

namespace tenon::language {
namespace {

/// As the safetensors format allows its header.
constexpr std::size_t max_json_bytes = 100'000'000;
/// The library copies and compares by recursion.
constexpr int max_json_depth = 32;
constexpr std::size_t max_shown_characters = 60;

void check_depth(std::string_view text) {
  int depth = 0;
  bool is_quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') is_quoted = !is_quoted;
    if (c == '\\') ++i;
    if (is_quoted) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > max_json_depth)
      fail("the JSON nests more than {} deep", max_json_depth);
  }
}

std::string shown(const Json& value) {
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() > max_shown_characters ? text.substr(0, max_shown_characters) + "..." : text;
}

/// The library's own messages quote the file's bytes as they are, and at any length.
Json parse(std::string_view text) {
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    const std::string_view before = text.substr(0, error.byte - 1);
    fail("the JSON is malformed at line {}, column {}", 1 + std::ranges::count(before, '\n'),
         before.size() - before.rfind('\n'));
  } catch (const Json::out_of_range&) {
    fail("a number in the JSON is too large");
  }
}

template <class Item>
bool holds(const Json& value) {
  if (std::is_same_v<Item, bool>) return value.is_boolean();
  return std::is_same_v<Item, double> ? value.is_number() : value.is_string();
}

}  // namespace

Json parse_object(std::span<const std::byte> bytes) {
  if (bytes.size() > max_json_bytes) fail("{} bytes of JSON are too many", bytes.size());
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  check_depth(text);
  Json object = parse(text);
  if (!object.is_object()) fail("expected a JSON object");
  return object;
}

bool fits(std::string_view name, std::string_view pattern) {
  if (pattern.starts_with('*')) return name.ends_with(pattern.substr(1));
  if (pattern.ends_with('*')) return name.starts_with(pattern.substr(0, pattern.size() - 1));
  return name == pattern;
}

Settings::Settings(Json object, std::string prefix)
    : unread_(std::make_unique<Json>(std::move(object))), prefix_(std::move(prefix)) {}
Settings::Settings(Settings&& other) noexcept = default;
Settings::~Settings() = default;

void Settings::add_defaults(const Json& defaults) {
  for (const auto& [name, value] : defaults.items()) unread_->emplace(name, value);
}

bool Settings::has(const std::string& name) const {
  const auto entry = unread_->find(name);
  return entry != unread_->end() && !entry->is_null();
}

bool Settings::has_list(const std::string& name) const {
  return has(name) && unread_->at(name).is_array();
}

Json Settings::take(const std::string& name, bool is_required) {
  if (is_required && !has(name)) fail("the setting {} is missing", quote(prefix_ + name));
  Json value = std::move((*unread_)[name]);
  unread_->erase(name);
  return value;
}

void Settings::refuse(const std::string& name, const Json& value, std::string_view wanted) const {
  fail("the setting {} is {}, and must be {}", quote(prefix_ + name), shown(value), wanted);
}

int64_t Settings::integer(const std::string& name, Range range, std::optional<int64_t> fallback) {
  const Json value = take(name, !fallback);
  if (value.is_null()) return fallback.value_or(0);
  if (!value.is_number_integer() || !range.contains(value.get<int64_t>()))
    refuse(name, value, fmt::format("a whole number from {} to {}", range.min, range.max));
  return value.get<int64_t>();
}

int64_t Settings::size(const std::string& name, std::optional<int64_t> fallback) {
  return integer(name, {1, max_dimension}, fallback);
}

double Settings::positive(const std::string& name, std::optional<double> fallback) {
  const Json value = take(name, !fallback);
  if (value.is_null()) return fallback.value_or(0);
  const double number = value.is_number() ? value.get<double>() : 0;
  if (number >= FLT_MIN && number <= FLT_MAX) return number;
  refuse(name, value, "a positive number");
}

bool Settings::flag(const std::string& name, bool fallback) {
  const Json value = take(name, false);
  if (value.is_null()) return fallback;
  if (!value.is_boolean()) refuse(name, value, "true or false");
  return value.get<bool>();
}

std::string Settings::text(const std::string& name, const std::optional<std::string>& fallback) {
  const Json value = take(name, !fallback);
  if (value.is_null()) return fallback.value_or("");
  if (!value.is_string()) refuse(name, value, "text");
  return value.get<std::string>();
}

template <class Item>
std::vector<Item> Settings::list(const std::string& name) {
  const Json value = take(name, false);
  if (value.is_null()) return {};
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), holds<Item>))
    refuse(name, value, fmt::format("a list of {}s", Json(Item()).type_name()));
  return value.get<std::vector<Item>>();
}

template std::vector<bool> Settings::list(const std::string&);
template std::vector<double> Settings::list(const std::string&);
template std::vector<std::string> Settings::list(const std::string&);

Settings Settings::object(const std::string& name) {
  Json value = take(name, false);
  if (value.is_null()) value = Json::object();
  if (!value.is_object()) refuse(name, value, "an object");
  return Settings(std::move(value), prefix_ + name + ".");
}

void Settings::expect(const std::string& name, const Json& value) {
  const Json given = take(name, false);
  if (!given.is_null() && given != value) refuse(name, given, shown(value));
}

void Settings::ignore(std::initializer_list<std::string_view> patterns) {
  std::erase_if(unread_->get_ref<Json::object_t&>(), [&](const auto& entry) {
    return std::ranges::any_of(patterns, [&](auto pattern) { return fits(entry.first, pattern); });
  });
}

void Settings::refuse_leftovers() const {
  for (const auto& [name, value] : unread_->items()) {
    if (!value.is_null())
      fail("the setting {} is not supported; it is {}", quote(prefix_ + name), shown(value));
  }
}

}  // namespace tenon::language
