#include "cli/input_files.h"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "cli/commands.h"
#include "cli/npy.h"
#include "cli/npz.h"
#include "cli/pb.h"
#include "support/descriptor.h"
#include "support/error.h"
#include "support/mapping.h"
#include "support/text.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

struct Source {
  std::optional<std::string> name;
  std::string path;
};

/// The likeliest first: with the longest name, and last with none.
std::vector<Source> readings_of(const std::string& argument) {
  std::vector<Source> readings;
  for (std::size_t at = argument.size(); at-- > 0;) {
    if (argument[at] == '=') readings.push_back({argument.substr(0, at), argument.substr(at + 1)});
  }
  readings.push_back({std::nullopt, argument});
  return readings;
}

/// Prefers a reading whose file is there, and then one whose name fits.
Source source_of(const std::string& argument, const std::function<bool(const Source&)>& fits) {
  return std::ranges::max(readings_of(argument), {}, [&](const Source& source) {
    return std::pair(FileVersion::of(source.path).has_value(), fits(source));
  });
}

class InputFile {
 public:
  enum class Format : std::uint8_t { Npy, Npz, Pb };

  explicit InputFile(const fs::path& path) : path_(path), file_(Mapping::of_file(path)) {
    refuse_lfs_pointer(file_.bytes());
  }

  /// Protobuf has no mark by which to know it.
  Format format() const {
    if (is_npy(text())) return Format::Npy;
    if (text().starts_with("PK")) return Format::Npz;
    if (strcasecmp(path_.extension().c_str(), ".pb") == 0) return Format::Pb;
    fail("not a .npy file or a .npz file, and its name does not end in .pb");
  }

  std::string_view text() const {
    return {reinterpret_cast<const char*>(file_.data()), file_.size()};
  }

  InputValue value_for(const TensorInfo& input) const {
    if (input.key_dtype) fail("the command line takes no maps; run this model from Python or C++");
    InputValue value;
    switch (format()) {
      case Format::Npy: value = parse_npy(file_.bytes()); break;
      case Format::Npz: value = from_archive(input); break;
      case Format::Pb: value = parse_pb(text(), input); break;
    }
    file_.require_unchanged();
    return value;
  }

 private:
  InputValue from_archive(const TensorInfo& input) const {
    std::vector<Tensor> arrays;
    std::vector<std::string> names;
    for (auto& [name, array] : read_npz(path_)) {
      if (name == input.name && !input.is_sequence) return std::move(array);
      arrays.push_back(std::move(array));
      names.push_back(name);
    }
    if (input.is_sequence) return arrays;
    if (arrays.size() == 1) return arrays[0];
    fail("it has no array {}; it has {}", quote(input.name),
         names.empty() ? "none" : join(names, ", ", quote));
  }

  fs::path path_;
  Mapping file_;
};

/// The number in a name such as "arr_3" or "input_3.pb".
std::optional<std::size_t> position_in(std::string_view name, std::string_view prefix,
                                       std::string_view suffix = "") {
  if (!name.starts_with(prefix)) return std::nullopt;
  std::size_t position = 0;
  const auto [rest, error] = std::from_chars(name.begin() + prefix.size(), name.end(), position);
  const bool is_whole = error == std::errc() && std::string_view(rest, name.end()) == suffix;
  return is_whole ? std::optional(position) : std::nullopt;
}

class FeedReader {
 public:
  explicit FeedReader(const Model& model) : model_(model) {}

  void read(const std::string& argument) {
    const Source source = source_of(
        argument, [&](const Source& each) { return each.name && model_.find_input(*each.name); });
    if (!source.name && fs::is_directory(source.path)) return read_folder(source.path);
    in_context(source.path, [&] {
      const InputFile file(source.path);
      if (source.name) return add(input_for(*source.name, std::nullopt), file);
      if (file.format() == InputFile::Format::Npz) return read_archive(source.path);
      read_unnamed(file, model_.inputs().size() == 1 ? std::optional(0) : std::nullopt);
    });
  }

  Feed feed() && {
    if (repeated_) throw UsageError(fmt::format("--input names {} twice", quote(*repeated_)));
    return std::move(feed_);
  }

 private:
  /// The input of that name, or else the one at `position`. An unknown name is left for the run to
  /// refuse, which knows why it is unknown.
  TensorInfo input_for(const std::string& name, std::optional<std::size_t> position) const {
    if (std::optional<TensorInfo> input = model_.find_input(name)) return *std::move(input);
    if (position && *position < model_.inputs().size()) return model_.inputs()[*position];
    if (!name.empty()) return {name};
    const auto name_of = [](const TensorInfo& input) { return quote(input.name); };
    const std::string known =
        model_.inputs().empty() ? "none" : join(model_.inputs(), ", ", name_of);
    fail("it does not say which input it is for; give NAME=FILE. The model takes {}", known);
  }

  void add(const std::string& name, InputValue value) {
    if (!feed_.emplace(name, std::move(value)).second) repeated_ = name;
  }
  void add(const TensorInfo& input, const InputFile& file) {
    add(input.name, file.value_for(input));
  }

  void read_unnamed(const InputFile& file, std::optional<std::size_t> position) {
    const bool is_pb = file.format() == InputFile::Format::Pb;
    add(input_for(is_pb ? name_in_pb(file.text()) : "", position), file);
  }

  /// `numpy.savez` numbers the arrays that it is given without names.
  void read_archive(const std::string& path) {
    for (auto& [name, array] : read_npz(path))
      add(input_for(name, position_in(name, "arr_")).name, std::move(array));
  }

  void read_folder(const fs::path& folder) {
    bool has_inputs = false;
    for (const fs::path& path : fs::directory_iterator(folder)) {
      const auto position = position_in(path.filename().native(), "input_", ".pb");
      if (!position) continue;
      in_context(path.native(), [&] { read_unnamed(InputFile(path), position); });
      has_inputs = true;
    }
    if (!has_inputs && !model_.inputs().empty())
      fail("{}: the folder has no file input_0.pb, as ONNX's test data sets do", folder.native());
  }

  const Model& model_;
  Feed feed_;
  std::optional<std::string> repeated_;
};

}  // namespace

Feed read_inputs(const Model& model, const std::vector<std::string>& arguments) {
  FeedReader reader(model);
  for (const std::string& argument : arguments) reader.read(argument);
  return std::move(reader).feed();
}

std::map<std::string, Tensor> read_constants(const std::vector<std::string>& arguments) {
  std::map<std::string, Tensor> constants;
  for (const std::string& argument : arguments) {
    const Source source =
        source_of(argument, [](const Source& each) { return each.name.has_value(); });
    if (!source.name) throw UsageError("--const takes INPUT=FILE, not " + quote(argument));
    const InputValue value =
        in_context(source.path, [&] { return InputFile(source.path).value_for({*source.name}); });
    if (!constants.emplace(*source.name, std::get<Tensor>(value)).second)
      throw UsageError(fmt::format("--const names {} twice", quote(*source.name)));
  }
  return constants;
}

std::vector<std::string> possible_paths(const std::string& argument) {
  std::vector<std::string> paths;
  for (const Source& source : readings_of(argument)) paths.push_back(source.path);
  return paths;
}

}  // namespace tenon
