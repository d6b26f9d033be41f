#include "frontends/language/checkpoint.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "frontends/builder/graph_state.h"
#include "frontends/language/config.h"
#include "frontends/language/decoder_graph.h"
#include "frontends/language/encoder.h"
#include "frontends/language/gguf.h"
#include "frontends/language/gguf_decoder.h"
#include "frontends/language/safetensors.h"
#include "frontends/onnx/external_path.h"
#include "support/descriptor.h"
#include "support/error.h"
#include "support/language_ports.h"
#include "support/text.h"

namespace tenon::language {
namespace {

namespace fs = std::filesystem;

constexpr const char* config_name = "config.json";
constexpr const char* weights_name = "model.safetensors";
constexpr const char* index_name = "model.safetensors.index.json";
/// They go into the model as they are.
constexpr std::array text_files{config_name,
                                "tokenizer.json",
                                "tokenizer_config.json",
                                "special_tokens_map.json",
                                "generation_config.json",
                                "chat_template.jinja",
                                "chat_template.json",
                                "modules.json",
                                "sentence_bert_config.json",
                                "1_Pooling/config.json"};
constexpr std::size_t max_text_file_bytes = 128 << 20;
/// The number in a part's name has five digits.
constexpr int64_t max_parts = 99'999;

bool is_pickle(const fs::path& path) {
  constexpr std::array endings{".bin", ".pt", ".pth", ".ckpt"};
  return std::ranges::count(endings, path.extension()) != 0;
}

[[noreturn]] void refuse_pickle(const std::string& name) {
  fail("{} is a pickle, which can run code and is never opened; save the model as safetensors",
       quote(name));
}

bool is_folder(const std::string& path) {
  std::error_code absent;
  return fs::is_directory(path, absent);
}

DType cache_dtype(const std::string& option) {
  if (option == "f16") return DType::F16;
  if (option == "f32") return DType::F32;
  if (option == "int8") return DType::I8;
  fail("kv_cache must be f16, int8 or f32, not {}", quote(option));
}

std::string part_ending(int64_t number, int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", number + 1, count);
}

/// Where a file stands among those that one model was split into.
struct Split {
  int64_t number;
  int64_t count;

  static Split of(const Json& metadata) {
    const auto read = [&](const char* key, Range range) {
      return Settings(Json{{key, metadata.value(key, Json())}}).integer(key, range, range.min);
    };
    return {read("split.no", {0, max_parts}),
            std::max<int64_t>(read("split.count", {0, max_parts}), 1)};
  }
};

}  // namespace

bool Checkpoint::is_at(const std::string& path) {
  if (is_folder(path) || path.ends_with(".gguf") || path.ends_with(".safetensors")) return true;
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return false;
  std::string start(gguf_magic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == gguf_magic;
}

Checkpoint::Checkpoint(const std::string& path)
    : is_gguf_(!is_folder(path)),
      anchor_(is_gguf_ ? path : (fs::path(path) / config_name).string()),
      settings_(std::make_unique<Json>()) {
  if (is_gguf_ && path.ends_with(".safetensors"))
    fail("weights alone describe no model; give the folder that has them and config.json");
  is_gguf_ ? open_gguf() : open_folder();
}

Checkpoint::~Checkpoint() = default;

HeldBytes Checkpoint::map(const std::string& name, const std::string& path) {
  const Descriptor descriptor = Descriptor::for_reading(path);
  const auto [device, inode, bytes, written, changed] = descriptor.settled_version();
  identity_ +=
      fmt::format("{} {} {} {} {} {}\n", quote(name), device, inode, bytes, written, changed);
  const auto mapping = std::make_shared<const Mapping>(Mapping::of_file(descriptor));
  refuse_lfs_pointer(mapping->bytes());
  files_[name] = mapping;
  return {mapping->bytes(), mapping};
}

void Checkpoint::read_file(const std::string& name,
                           const std::function<void(const HeldBytes&)>& read) {
  in_context(printable(name), [&] {
    if (name.find('\0') != std::string::npos) fail("not a file name");
    read(map(name, onnx::external_path(anchor_, name)));
  });
}

bool Checkpoint::has_file(const std::string& name) const {
  std::error_code unreachable;
  return fs::exists(fs::path(anchor_).parent_path() / name, unreachable);
}

void Checkpoint::open_folder() {
  if (!has_file(config_name))
    fail("this is a folder without config.json; give a model's file, or a Hugging Face folder");
  for (const std::string name : text_files) {
    if (!has_file(name)) continue;
    read_file(name, [&](const HeldBytes& file) {
      if (file.bytes.size() > max_text_file_bytes) fail("{} bytes are too many", file.bytes.size());
      if (name == config_name) *settings_ = parse_object(file.bytes);
    });
  }
  if (has_file(weights_name))
    return read_file(weights_name, [&](auto& file) { weights_.add(read_safetensors(file)); });
  if (has_file(index_name)) return open_shards();
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(fs::path(anchor_).parent_path(), unreadable)) {
    if (is_pickle(entry.path())) refuse_pickle(entry.path().filename());
  }
  fail("the folder has neither {} nor {}", weights_name, index_name);
}

void Checkpoint::open_shards() {
  std::set<std::string> shards;
  read_file(index_name, [&](const HeldBytes& file) {
    const Json places = parse_object(file.bytes).value("weight_map", Json());
    if (!places.is_object() ||
        !std::all_of(places.begin(), places.end(), std::mem_fn(&Json::is_string)))
      fail("its \"weight_map\" must give a file's name for each tensor");
    for (const Json& name : places) shards.insert(name.get<std::string>());
  });
  for (const std::string& name : shards) {
    if (is_pickle(name)) refuse_pickle(name);
    read_file(name, [&](auto& file) { weights_.add(read_safetensors(file)); });
  }
}

void Checkpoint::open_gguf() {
  const std::string name = fs::path(anchor_).filename();
  GgufFile first = read_gguf(map(name, anchor_));
  weights_.add(std::move(first.weights));
  *settings_ = std::move(first.metadata);
  const Split split = Split::of(*settings_);
  if (split.count == 1) return;
  const std::string ending = part_ending(0, split.count);
  if (split.number != 0 || !name.ends_with(ending)) {
    fail("this is part {} of {}; give the first, whose name must end in {}", split.number + 1,
         split.count, ending);
  }
  const std::string stem = name.substr(0, name.size() - ending.size());
  for (int64_t number = 1; number < split.count; ++number) {
    read_file(stem + part_ending(number, split.count), [&](const HeldBytes& file) {
      GgufFile next = read_gguf(file);
      const Split own = Split::of(next.metadata);
      if (own.number != number || own.count != split.count)
        fail("it says that it is part {} of {}", own.number + 1, own.count);
      weights_.add(std::move(next.weights));
    });
  }
}

std::string Checkpoint::text() const {
  Json entries = Json::object();
  if (is_gguf_) {
    for (const auto& [key, value] : settings_->items()) {
      if (key.starts_with("tokenizer.") || key.starts_with("general.")) entries[key] = value;
    }
  } else {
    for (const auto& [name, file] : files_) {
      if (std::ranges::count(text_files, name) != 0)
        entries[name] = std::string_view(reinterpret_cast<const char*>(file->data()), file->size());
    }
  }
  Json all;
  all[is_gguf_ ? "gguf" : "files"] = std::move(entries);
  return all.dump(-1, ' ', false, Json::error_handler_t::replace);
}

onnx::ModelFile Checkpoint::build(Graph graph, const std::string& kv_cache) && {
  const DType cache = cache_dtype(kv_cache);
  onnx::ModelFile::Conversion conversion{files_};
  int64_t context = 0;
  if (!is_gguf_ && settings_->value("model_type", Json()) == "bert") {
    context = build_encoder(graph, Settings(*settings_), weights_);
  } else {
    const Decoder decoder = is_gguf_ ? decoder_of_gguf(*settings_, weights_)
                                     : decoder_of_config(Settings(*settings_), weights_);
    conversion.aliases = build_decoder(graph, decoder, cache);
    context = decoder.settings.context;
  }
  Graph::State& state = Graph::State::of(graph);
  state.builder.add_metadata(language_ports::context, std::to_string(context));
  state.builder.add_metadata(language_ports::text, text());
  onnx::ModelFile model = state.model();
  model.set_conversion(std::move(conversion));
  return model;
}

}  // namespace tenon::language
