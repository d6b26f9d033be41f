#include "cli/output_folder.h"

#include <algorithm>

#include "cli/file_names.h"
#include "cli/npy.h"
#include "cli/progress.h"
#include "support/descriptor.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

bool is_part_suffix(std::string_view suffix) {
  const bool is_number =
      suffix.size() > 1 && suffix.find_first_not_of("0123456789", 1) == std::string_view::npos;
  return is_number || suffix == ".keys" || suffix == ".values";
}

}  // namespace

std::vector<std::pair<std::string, Tensor>> parts_of(const Output& output) {
  if (!output.has_value()) return {};
  if (const auto* tensor = std::get_if<Tensor>(&output.value)) return {{"", *tensor}};
  if (const auto* maps = std::get_if<Maps>(&output.value))
    return {{".keys", maps->keys}, {".values", maps->values}};
  std::vector<std::pair<std::string, Tensor>> items;
  for (const Tensor& item : output.sequence())
    items.emplace_back(fmt::format(".{}", items.size()), item);
  return items;
}

OutputFolder::OutputFolder(fs::path path, const std::vector<std::string>& output_names,
                           const std::vector<std::string>& inputs)
    : path_(std::move(path)) {
  for (const std::string& name : output_names) stems_.insert({escaped(name), hashed(name)});
  for (const std::string& input : inputs) {
    if (const std::optional<FileId> id = id_of(input)) inputs_.insert(*id);
  }
}

void OutputFolder::clear() const { remove_all_but(inputs_); }

void OutputFolder::write(const Outputs& outputs) const {
  make_folder(path_);

  // A tensor "y.0" has a better claim to its file than the first item of "y".
  std::vector<Output> ordered = outputs;
  std::ranges::stable_partition(
      ordered, [](const Output& output) { return std::holds_alternative<Tensor>(output.value); });
  std::set<FileId> written;
  std::map<std::string, std::vector<std::string>> paths;
  try {
    for (const Output& output : ordered) paths[output.name] = write(output, written);
  } catch (const Error&) {
    clear();
    throw;
  }
  for (const std::string& foreign : remove_all_but(written))
    Progress::say(printable(foreign) +
                  " is not a result of this run, and stays since another program wrote it");
  for (const Output& output : outputs) {
    for (const std::string& path : paths[output.name]) fmt::print("{}\n", path);
  }
}

std::vector<std::string> OutputFolder::write(const Output& output,
                                             std::set<FileId>& written) const {
  const auto parts = parts_of(output);
  const std::string plain = escaped(output.name);
  const bool needs_hash = std::ranges::any_of(parts, [&](const auto& part) {
    const std::string name = plain + part.first + ".npy";
    const std::optional<FileId> id = id_of(path_ / name);
    return name.size() > max_name_bytes || (id && written.contains(*id));
  });
  const std::string stem = needs_hash ? hashed(output.name) : plain;
  std::vector<std::string> paths;
  for (const auto& [suffix, tensor] : parts) {
    const std::string& path = paths.emplace_back(path_ / (stem + suffix + ".npy"));
    in_context("output " + quote(output.name), [&] { write_npy(path, tensor); });
    if (const std::optional<FileId> id = id_of(path)) written.insert(*id);
  }
  if (needs_hash) Progress::say(fmt::format("output {} is saved as {}", quote(output.name), stem));
  return paths;
}

std::optional<OutputFolder::FileId> OutputFolder::id_of(const fs::path& path) {
  const std::optional<FileVersion> file = FileVersion::of(path);
  return file ? std::optional(FileId{file->device, file->inode}) : std::nullopt;
}

bool OutputFolder::is_named_for_an_output(const fs::path& file) const {
  std::string stem = file.filename();
  if (!stem.ends_with(".npy")) return false;
  stem.resize(stem.rfind('.'));
  const std::size_t dot = stem.rfind('.');
  return stems_.contains(stem) || (dot != std::string::npos && is_part_suffix(stem.substr(dot)) &&
                                   stems_.contains(stem.substr(0, dot)));
}

std::vector<std::string> OutputFolder::remove_all_but(const std::set<FileId>& kept) const {
  std::vector<std::string> foreign;
  std::error_code absent;
  for (const fs::path& file : fs::directory_iterator(path_, absent)) {
    if (!is_named_for_an_output(file) || !fs::is_regular_file(file, absent)) continue;
    if (const std::optional<FileId> id = id_of(file); id && kept.contains(*id)) continue;
    if (!was_written_by_tenon(file)) {
      foreign.push_back(file);
      continue;
    }
    // A link is the user's, and the next result goes where it leads.
    std::error_code error;
    fs::remove(fs::canonical(file), error);
    if (error) fail("{}: cannot remove the file: {}", file.native(), error.message());
  }
  return foreign;
}

}  // namespace tenon
