#include "compiler/options.h"

#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/mapping.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

using Json = nlohmann::json;

/// The binding stops compiling when an option is added, so the cache's key cannot miss one.
template <class AnyOptions, class Visit>
void for_each_plain_option(AnyOptions& options, Visit visit) {
  auto& [threads, cache, dims, shapes, variants, constants, outputs, last, target, precision,
         samples, max_error, skip_padding, kv_cache, keep_dtype, relax_casts, donate, alias, state,
         replaceable, shards, refresh_addresses, opt_level, disable, plugins, on_stage,
         on_progress] = options;
  visit("threads", threads);
  visit("cache", cache);
  visit("dims", dims);
  visit("shapes", shapes);
  visit("variants", variants);
  visit("outputs", outputs);
  visit("last", last);
  visit("target", target);
  visit("precision", precision);
  visit("max_error", max_error);
  visit("skip_padding", skip_padding);
  visit("kv_cache", kv_cache);
  visit("keep_dtype", keep_dtype);
  visit("relax_casts", relax_casts);
  visit("donate", donate);
  visit("alias", alias);
  visit("state", state);
  visit("replaceable", replaceable);
  visit("shards", shards);
  visit("refresh_addresses", refresh_addresses);
  visit("opt_level", opt_level);
  visit("disable", disable);
  visit("plugins", plugins);
}

/// The library alone would round or wrap a number that does not fit.
template <class T>
bool read_exactly(const Json& given, T& option) try {
  return Json(given.get_to(option)) == given;
} catch (const Json::type_error&) {
  return false;
}

void add_tensors(Digest& digest, const std::map<std::string, Tensor>& tensors) {
  digest.add(std::to_string(tensors.size()));
  for (const auto& [name, tensor] : tensors) {
    digest.add(name);
    digest.add(type_text(tensor.dtype(), tensor.shape()));
    if (tensor.dtype() != DType::String) {
      digest.add(bytes_in(tensor));
      continue;
    }
    for (const std::string_view text : tensor.values<std::string_view>()) digest.add(text);
  }
}

}  // namespace

Options options_from_json(std::string_view text) {
  Json given = Json::parse(text, nullptr, false);
  if (!given.is_object()) fail("the options are not a JSON object");
  Options options;
  for_each_plain_option(options, [&](const char* name, auto& option) {
    if (!given.contains(name)) return;
    if (!read_exactly(given[name], option))
      fail("option {} cannot be {}", name, given[name].dump());
    given.erase(name);
  });
  if (!given.empty()) fail("unknown option {}", quote(given.begin().key()));
  return options;
}

void add_options(Digest& digest, const Options& options) {
  Json all;
  for_each_plain_option(options, [&](const char* name, const auto& option) { all[name] = option; });
  all.erase("threads");
  const std::vector<std::uint8_t> bytes = Json::to_cbor(all);
  digest.add(std::as_bytes(std::span(bytes)));
  for (const std::string& path : options.plugins)
    digest.add(in_context(path, [&] { return Mapping::of_file(path); }).bytes());
  add_tensors(digest, options.constants);
  for (const auto& sample : options.samples) add_tensors(digest, sample);
}

}  // namespace tenon
