// The `tenon` command: its arguments and its exit status.
#include <CLI/CLI.hpp>

#include <charconv>
#include <csignal>

#include "cli/commands.h"
#include "cli/language.h"
#include "compiler/options.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

constexpr int bad_input = 1;
constexpr int bad_usage = 2;

std::int64_t parse_size(std::string_view text) {
  std::int64_t size = -1;
  if (std::from_chars(text.begin(), text.end(), size).ptr != text.end() || size < 0) {
    throw UsageError(quote(text) + " is not a size");
  }
  return size;
}

std::int64_t parse_axis(std::string_view text) {
  std::int64_t axis = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), axis);
  if (end != text.end() || error != std::errc()) throw UsageError(quote(text) + " is not an axis");
  return axis;
}

std::vector<std::int64_t> parse_shape(const std::string& text) {
  std::vector<std::int64_t> shape;
  if (text.empty()) return shape;
  for (const std::string& size : CLI::detail::split(text, ','))
    shape.push_back(parse_size(CLI::detail::trim_copy(size)));
  return shape;
}

/// An option that can be repeated, each time with NAME=VALUE. Before a number, a name may hold a =.
template <class Map, class Parse = std::identity>
CLI::Option* add_pairs(CLI::App& app, const std::string& flag, const std::string& form,
                       const std::string& help, Map& map, Parse parse = {}) {
  const auto store = [&map, flag, form, parse](const std::vector<std::string>& pairs) {
    for (const std::string& pair : pairs) {
      const std::size_t equals =
          std::is_same_v<Parse, std::identity> ? pair.find('=') : pair.rfind('=');
      if (equals == std::string::npos)
        throw UsageError(fmt::format("{} takes {}, not {}", flag, form, quote(pair)));
      if (!map.emplace(pair.substr(0, equals), parse(pair.substr(equals + 1))).second) {
        throw UsageError(fmt::format("{} names {} twice", flag, quote(pair.substr(0, equals))));
      }
    }
  };
  return app.add_option_function<std::vector<std::string>>(flag, store, help)
      ->type_name(form)
      ->allow_extra_args(false);
}

CLI::Option* add_list(CLI::App& app, const std::string& flag, const std::string& help,
                      std::vector<std::string>& list) {
  return app.add_option(flag, list, help)->type_name("NAME")->allow_extra_args(false);
}

CLI::Option* add_variants(CLI::App& app, std::vector<InputShapes>& variants) {
  const auto store = [&variants](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      try {
        variants.push_back(options_from_json(R"({"variants": [)" + text + "]}").variants.at(0));
      } catch (const std::exception&) {
        throw UsageError(R"(--variant takes shapes by name, such as '{"x": [1, 3]}', not )" +
                         quote(text));
      }
    }
  };
  return app
      .add_option_function<std::vector<std::string>>(
          "--variant", store, "Also serve the ranks that inputs of these shapes lead to")
      ->type_name("JSON")
      ->allow_extra_args(false);
}

/// For `bench`, sizes also shape the generated inputs, so they suit a compiled model too.
void add_compile_options(CLI::App& app, Arguments& arguments) {
  Options& options = arguments.options;
  std::vector<CLI::Option*> sizes{
      add_pairs(app, "--dim", "NAME=SIZE", "Fix a symbolic size", options.dims, parse_size),
      add_pairs(app, "--shape", "INPUT=SIZE,...", "Fix an input's shape", options.shapes,
                parse_shape),
  };
  std::vector<CLI::Option*> compile_only{
      add_variants(app, options.variants),
      add_list(app, "--const", "Fix an input's value", arguments.constants)
          ->type_name("INPUT=FILE"),
      add_list(app, "--output", "Return this value, which may be an inner one", options.outputs),
      add_pairs(app, "--last", "OUTPUT=AXIS", "Compute only the last position on this axis",
                options.last, parse_axis),
      app.add_option("--precision", options.precision,
                     "model; bf16, int8 or int4 for the operands of products; or auto"),
      app.add_option("--samples", arguments.sample_folder,
                     "For auto: a .npz file of real inputs for each run")
          ->type_name("DIR"),
      app.add_option("--max-error", options.max_error,
                     "For auto: the relative RMS error allowed in each output. Default: 0.01"),
      app.add_option("--skip-padding", options.skip_padding,
                     "Compute only the positions where this input is not 0")
          ->type_name("INPUT"),
      app.add_option("--kv-cache", options.kv_cache,
                     "For a language model's keys and values: f16 (the default), int8 or f32"),
      add_list(app, "--keep-dtype", "Round this operator type or node even when it is fused",
               options.keep_dtype),
      add_list(app, "--replaceable", "Let with_weights replace the initializers that this matches",
               options.replaceable),
      app.add_flag("--relax-casts", options.relax_casts,
                   "Allow dropping the rounding of the model's float casts"),
      app.add_option("--target", options.target,
                     "native, x86-64-v3, x86-64-v4, aarch64 or an LLVM CPU name; cuda for the GPU "
                     "at hand, or sm_80 and later; or several with commas")
          ->multi_option_policy(CLI::MultiOptionPolicy::Join)
          ->delimiter(','),
      add_list(app, "--donate", "The model may overwrite this input", options.donate),
      add_pairs(app, "--alias", "OUTPUT=INPUT", "Leave an output in an input's buffer",
                options.alias),
      add_pairs(app, "--state", "OUTPUT=INPUT", "Feed an output to the next run", options.state),
      app.add_option("--shards", options.shards, "Split the weights over this many MPI ranks")
          ->check(CLI::PositiveNumber),
      app.add_flag("--refresh-addresses", options.refresh_addresses,
                   "Bind collectives to the caller's buffers in each run, in place of copying"),
      app.add_option("-O", options.opt_level, "0: no fusion, every copy kept, no buffer reused")
          ->check(CLI::Range(0, 3)),
      add_list(app, "--disable", "Switch off a pass or a rule", options.disable)->delimiter(','),
      add_list(app, "--dump", "Print the graph after this stage", arguments.dump_after)
          ->delimiter(','),
      app.add_flag("--time", arguments.times_stages, "Print how long each stage takes"),
  };
  for (CLI::Option* option : sizes) option->group("Compile options");
  if (app.get_name() != "bench")
    compile_only.insert(compile_only.end(), sizes.begin(), sizes.end());
  for (CLI::Option* option : compile_only) {
    option->group("Compile options")->each([&arguments](const std::string&) {
      arguments.has_compile_options = true;
    });
  }
}

struct Command {
  const char* name;
  const char* help;
  const char* example;
  void (*run)(const Arguments&);
};

CLI::App& add_bare_command(CLI::App& app, Arguments& arguments, const Command& command) {
  CLI::App& sub = *app.add_subcommand(command.name, command.help);
  sub.footer(fmt::format("Example:\n  {}", command.example));
  sub.add_option("--threads", arguments.options.threads,
                 "Default: the CPUs that this process may use")
      ->check(CLI::Range(1, 1 << 16));
  sub.callback([&arguments, run = command.run] { run(arguments); });
  return sub;
}

/// One that takes a model.
CLI::App& add_command(CLI::App& app, Arguments& arguments, const Command& command) {
  CLI::App& sub = add_bare_command(app, arguments, command);
  sub.add_option("MODEL", arguments.model, "The model's file")->required();
  add_list(sub, "--plugin", "Load operators and rules from this shared library",
           arguments.options.plugins)
      ->type_name("FILE.so");
  sub.add_flag("--no-cache", arguments.skips_cache, "Neither read nor write the compile cache");
  add_compile_options(sub, arguments);
  return sub;
}

void add_inputs(CLI::App& app, Arguments& arguments) {
  add_list(app, "--input", "A .npy, .npz or .pb file, or a folder with input_0.pb and so on",
           arguments.inputs)
      ->type_name("[NAME=]FILE");
}

void add_graph(CLI::App& app, Arguments& arguments) {
  app.add_option("--graph", arguments.graph, "One of the file's graphs. Default: the first")
      ->type_name("NAME");
}

void compile_file_or_hub_name(const Arguments& given) {
  if (!given.more_models.empty() || !is_hub_name(given.model)) return compile_command(given);
  Arguments arguments = given;
  arguments.model = fetch_from_hub(given.model);
  if (given.destination.empty()) arguments.destination = short_hub_name(given.model) + ".tenon";
  compile_command(arguments);
}

void define_compile_and_run(CLI::App& app, Arguments& arguments) {
  CLI::App& compile = add_command(
      app, arguments,
      {"compile", "Compile an ONNX model or a language model to a .tenon file",
       "tenon compile bert.onnx --dim batch=1 -o bert.tenon", compile_file_or_hub_name});
  compile.add_option("GRAPHS", arguments.more_models,
                     "For a file of several graphs, give each model as NAME=FILE");
  compile.add_option("-o", arguments.destination,
                     "The file to write. Default: MODEL, ending in .tenon");

  CLI::App& run =
      add_command(app, arguments,
                  {"run", "Run a model on .npy, .npz or .pb files",
                   "tenon run bert.tenon --input input_ids=ids.npy -o results", run_command});
  add_inputs(run, arguments);
  run.add_option("-o", arguments.destination, "The folder that gets NAME.npy for each output");
  add_graph(run, arguments);
  run.add_option("--dump-values", arguments.value_folder,
                 "The folder that gets NAME.npy for each step's results")
      ->type_name("DIR");
  run.add_flag("--find-nan", arguments.finds_nan,
               "Name the first step that makes a NaN or an infinity");
}

void define_measurements(CLI::App& app, Arguments& arguments) {
  CLI::App& bench =
      add_command(app, arguments,
                  {"bench", "Time a model", "tenon bench bert.tenon --dim length=128 --threads 1",
                   bench_command});
  add_inputs(bench, arguments);
  add_graph(bench, arguments);
  bench.add_option("--seconds", arguments.seconds, "How long to keep running")
      ->check(CLI::NonNegativeNumber);
  bench.add_flag("--profile", arguments.profiles, "Time each step");
  bench.add_option("--trace", arguments.trace, "Write each step's time for Perfetto")
      ->type_name("FILE.json");

  add_bare_command(app, arguments,
                   {"peaks", "Measure this machine's arithmetic and memory speed",
                    "tenon peaks --threads 1", peaks_command});
}

void define_diagnostics(CLI::App& app, Arguments& arguments) {
  CLI::App& inspect = add_command(app, arguments,
                                  {"inspect", "Show a model's steps, fusions, copies and memory",
                                   "tenon inspect bert.tenon --html bert.html", inspect_command});
  add_graph(inspect, arguments);
  CLI::Option* json = inspect.add_flag("--json", arguments.as_json, "Print the report as JSON");
  CLI::Option* html = inspect.add_option("--html", arguments.page, "Write the report as one page")
                          ->type_name("FILE")
                          ->excludes(json);
  inspect.add_option("--ptx", arguments.ptx, "Write a GPU target's kernels as one file")
      ->type_name("FILE")
      ->excludes(json, html);

  CLI::App& verify =
      add_command(app, arguments,
                  {"verify", "Check the optimised model against -O0",
                   "tenon verify bert.onnx --input input_ids=ids.npy", verify_command});
  add_inputs(verify, arguments);
  verify
      .add_option("--tolerance", arguments.tolerance,
                  "As a share of the largest value. Default: 1e-4, or more for narrow types")
      ->check(CLI::NonNegativeNumber);

  CLI::App& opt = add_command(app, arguments,
                              {"opt", "Run passes on text IR or ONNX, and print text IR",
                               "tenon opt model.onnx --passes simplify,cse --elide", opt_command});
  add_list(opt, "--passes", "The passes to run, in order", arguments.passes)->delimiter(',');
  opt.add_flag("--elide", arguments.elides_constants, "Leave out the contents of large constants");
}

/// For a line that has no subcommand.
[[noreturn]] void refuse_subcommand(const CLI::App& app) {
  const std::vector<std::string> given = app.remaining();
  const auto name_of = [](const CLI::App* command) { return command->get_name(); };
  throw UsageError(fmt::format(
      "{}; the subcommands are: {}",
      given.empty() ? "a subcommand is required" : quote(given[0]) + " is not a subcommand",
      join(app.get_subcommands(nullptr), ", ", name_of)));
}

int run(int argc, char** argv) {
  CLI::App app("Tenon compiles neural networks to native code, and runs them.", "tenon");
  app.set_version_flag("--version", "tenon " TENON_VERSION);
  app.require_subcommand(1);
  Arguments arguments;
  define_compile_and_run(app, arguments);
  define_measurements(app, arguments);
  define_diagnostics(app, arguments);
  // Their options, and their help, are the Python package's.
  for (const CLI::App* command :
       {app.add_subcommand("chat", "Talk to a language model"),
        app.add_subcommand("serve", "Serve a language model or an encoder with OpenAI's API")}) {
    if (argc > 1 && command->get_name() == argv[1]) become_language_script({argv + 1, argv + argc});
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0 && app.get_subcommands().empty()) refuse_subcommand(app);
    return app.exit(error) == 0 ? 0 : bad_usage;
  }
  if (std::fflush(stdout) != 0) fail("cannot write to standard output");
  return 0;
}

int report(std::string_view message, int status) {
  std::cerr << "tenon: " << printable(message) << '\n';
  return status;
}

}  // namespace
}  // namespace tenon

int main(int argc, char** argv) try {
  std::signal(SIGXFSZ, SIG_IGN);  // so that a limit on file sizes is an error like a full disk
  return tenon::run(argc, argv);
} catch (const tenon::UsageError& error) {
  return tenon::report(error.what(), tenon::bad_usage);
} catch (const std::bad_alloc&) {
  return tenon::report("out of memory", tenon::bad_input);
} catch (const std::exception& error) {
  return tenon::report(error.what(), tenon::bad_input);
}
