// A model's settings, from config.json or from a GGUF file's metadata. One that nothing has asked
// for is refused afterwards, so nothing that a model says is silently ignored.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tenon/support/shape.h"

namespace tenon::language {

using Json = nlohmann::json;

/// For untrusted text. It refuses anything but an object of modest size and depth.
Json parse_object(std::span<const std::byte> text);

/// Each reader below takes the setting out. A null counts as absent, and a setting without a
/// fallback is required.
class Settings {
 public:
  /// Messages put `prefix` in front of a name.
  explicit Settings(Json object, std::string prefix = "");
  Settings(Settings&& other) noexcept;
  Settings& operator=(Settings&&) = delete;
  ~Settings();

  /// Adds those that are missing. A null stays.
  void add_defaults(const Json& defaults);

  bool has(const std::string& name) const;
  bool has_list(const std::string& name) const;
  int64_t integer(const std::string& name, Range range, std::optional<int64_t> fallback = {});
  /// From 1 up.
  int64_t size(const std::string& name, std::optional<int64_t> fallback = {});
  /// Finite and above 0. The fallback need not be.
  double positive(const std::string& name, std::optional<double> fallback = {});
  bool flag(const std::string& name, bool fallback = false);
  std::string text(const std::string& name, const std::optional<std::string>& fallback = {});
  /// Empty if it is absent. `Item` is double, bool or a string.
  template <class Item>
  std::vector<Item> list(const std::string& name);
  /// Empty if it is absent.
  Settings object(const std::string& name);

  /// For a setting that may only have this value.
  void expect(const std::string& name, const Json& value);
  /// For settings that cannot change a result. A `*` at either end matches any text.
  void ignore(std::initializer_list<std::string_view> patterns);
  void refuse_leftovers() const;

 private:
  Json take(const std::string& name, bool is_required);
  [[noreturn]] void refuse(const std::string& name, const Json& value,
                           std::string_view wanted) const;

  std::unique_ptr<Json> unread_;
  std::string prefix_;
};

/// Whether `name` fits `pattern`, which may have a `*` at either end.
bool fits(std::string_view name, std::string_view pattern);

}  // namespace tenon::language
