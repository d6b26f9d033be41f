#include "cli/commands.h"

#include <algorithm>
#include <filesystem>

#include "cli/input_files.h"
#include "cli/progress.h"
#include "cli/samples.h"
#include "compiler/compile.h"
#include "compiler/definitions.h"
#include "compiler/model_paths.h"
#include "compiler/pipeline.h"
#include "compiler/ranks.h"
#include "format/file.h"
#include "ir/scanner.h"
#include "ir/text_form.h"
#include "runtime/loaded_model.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

bool is_folder(const std::string& path) {
  std::error_code absent;
  return fs::is_directory(path, absent);
}

bool is_compiled(const std::string& path) {
  if (is_folder(path)) return false;
  return in_context(path, [&] { return is_tenon_file(Mapping::of_file(path).bytes()); });
}

IrGraph read_graph(const std::string& path, const Registry& ops, const Pipeline& pipeline) {
  const Mapping file = is_folder(path) ? Mapping() : Mapping::of_file(path);
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (Scanner(text).accept("graph")) return parse(text, ops);
  onnx::ModelFile model = open_model_file(path, pipeline.options());
  return import_first_variant(model, ops, pipeline);
}

void refuse_to_replace(const std::string& model, const std::string& path) {
  std::error_code absent;
  if (fs::equivalent(model, path, absent))
    throw UsageError("the output would replace the model itself");
}

/// Beside the model. A dot in a folder's name, as in Qwen2.5, starts no extension.
std::string default_destination(const std::string& model) {
  if (!is_folder(model)) return fs::path(model).replace_extension(".tenon");
  return (fs::absolute(model) / "").lexically_normal().parent_path().string() + ".tenon";
}

enum class Cache : std::uint8_t { Use, Skip };

Model compile_with_progress(const Arguments& arguments, Cache cache,
                            const std::function<Model(const Options&)>& compile_with) {
  Options options = options_from(arguments);
  if (arguments.times_stages || !arguments.dump_after.empty()) return compile_with(options);
  Progress progress;
  options.on_stage = [&](const StageEvent& stage) { progress.finished(stage.name); };
  options.cache = cache == Cache::Use;
  return compile_with(options);
}

Model compile_one(const Arguments& arguments, Cache cache) {
  return compile_with_progress(
      arguments, cache, [&](const Options& options) { return compile(arguments.model, options); });
}

/// A file that exists is never taken for NAME=FILE.
bool has_named_graphs(const Arguments& arguments) {
  std::error_code absent;
  return !arguments.more_models.empty() ||
         (arguments.model.find('=') != std::string::npos && !fs::exists(arguments.model, absent));
}

Model compile_named_graphs(const Arguments& arguments) {
  if (arguments.destination.empty()) throw UsageError("a file of named graphs needs -o");
  std::vector<NamedFile> graphs;
  for (const std::string& argument : concatenated({arguments.model}, arguments.more_models)) {
    const std::size_t equals = argument.find('=');
    if (equals == 0 || equals == std::string::npos)
      throw UsageError("each of several graphs is given as NAME=FILE, not " + quote(argument));
    const std::string path = argument.substr(equals + 1);
    require_onnx(path);
    refuse_to_replace(path, arguments.destination);
    graphs.push_back({argument.substr(0, equals),
                      in_context(path, [&] { return open_model_file(path, arguments.options); })});
  }
  return compile_with_progress(arguments, Cache::Skip, [&](const Options& options) {
    return compile(std::move(graphs), options);
  });
}

Model open_file(const Arguments& arguments, Purpose purpose) {
  if (!is_compiled(arguments.model) && !arguments.model.ends_with(".tenon")) {
    return compile_one(arguments, arguments.skips_cache ? Cache::Skip : Cache::Use);
  }
  if (arguments.has_compile_options) {
    throw UsageError(arguments.model +
                     " is already compiled; give compile options to `tenon compile`");
  }
  const Options& options = arguments.options;
  if (purpose == Purpose::Run) return load(arguments.model, options.threads, options.plugins);
  return in_context(arguments.model, [&] {
    return Model(std::make_shared<const LoadedModel>(
        ModelImage::of_file(arguments.model), Checksums::Verify, options.threads, options.plugins));
  });
}

}  // namespace

Options options_from(const Arguments& arguments) {
  Options options = arguments.options;
  options.constants = read_constants(arguments.constants);
  if (!arguments.sample_folder.empty()) options.samples = read_samples(arguments.sample_folder);
  options.on_progress = Progress::say;
  const std::vector<std::string> stages = all_stage_names();
  for (const std::string& name : arguments.dump_after) {
    if (std::ranges::count(stages, name) != 0) continue;
    throw UsageError(
        fmt::format("unknown stage {}; the stages are: {}", quote(name), join(stages, ", ")));
  }
  options.on_stage = [&arguments](const StageEvent& stage) {
    if (arguments.times_stages)
      fmt::print(stderr, "{:<18}{:9.1f} ms\n", stage.name, stage.seconds * 1e3);
    if (std::ranges::count(arguments.dump_after, stage.name) != 0) {
      fmt::print(stderr, "// after {}\n{}", stage.name, stage.dump());
    }
  };
  return options;
}

void require_onnx(const std::string& path) {
  if (is_compiled(path)) fail("{}: this is already a .tenon file, not an ONNX model", path);
}

void write_text(const Arguments& arguments, const std::string& path, std::string_view text) {
  refuse_to_replace(arguments.model, path);
  const auto bytes = std::as_bytes(std::span(text));
  in_context(path, [&] { replace_file(path, {&bytes, 1}); });
}

Model open_model(const Arguments& arguments, Purpose purpose) {
  const Model model = open_file(arguments, purpose);
  if (!arguments.graph) return model;
  return in_context(arguments.model, [&] { return model.graph(*arguments.graph); });
}

void compile_command(const Arguments& arguments) {
  if (has_named_graphs(arguments))
    return compile_named_graphs(arguments).save(arguments.destination);
  require_onnx(arguments.model);
  const std::string destination =
      arguments.destination.empty() ? default_destination(arguments.model) : arguments.destination;
  refuse_to_replace(arguments.model, destination);
  compile_one(arguments, Cache::Skip).save(destination);
}

void opt_command(const Arguments& arguments) {
  constexpr int64_t max_shown_elements = 64;
  const Options options = options_from(arguments);
  in_context(arguments.model, [&] {
    const std::unique_ptr<Backend> backend = std::move(backends_for(options.target)[0]);
    const Definitions definitions = definitions_with(options, *backend);
    const Pipeline pipeline(options, *backend, definitions.ops, definitions.rules);
    Compilation compilation(read_graph(arguments.model, definitions.ops, pipeline));
    compilation.ranks = ranks_to_split_over(compilation.graph, options);
    pipeline.run(compilation, arguments.passes);
    fmt::print("{}", print(compilation.graph,
                           arguments.elides_constants ? max_shown_elements : INT64_MAX));
  });
}

}  // namespace tenon
