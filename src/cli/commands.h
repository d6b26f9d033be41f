// What each subcommand does, once its arguments are parsed.
#pragma once

#include <optional>

#include "tenon/tenon.h"

namespace tenon {

/// A mistake in the command line itself.
class UsageError : public Error {
 public:
  using Error::Error;
};

struct Arguments {
  std::string model;
  /// For `compile`: more graphs. Each is then NAME=FILE, as `model` is.
  std::vector<std::string> more_models;
  std::optional<std::string> graph;
  std::string destination;
  std::string value_folder;
  bool finds_nan = false;
  Options options;
  /// Whether any option that only a compile can honour was given.
  bool has_compile_options = false;
  /// As they were given, since only the model and the files can tell where a name ends.
  std::vector<std::string> constants;
  std::vector<std::string> inputs;
  std::string sample_folder;
  std::vector<std::string> dump_after;
  bool times_stages = false;

  bool skips_cache = false;

  bool as_json = false;
  std::string page;
  std::string ptx;
  std::string trace;
  std::optional<double> tolerance;
  bool profiles = false;
  double seconds = 2;
  std::vector<std::string> passes;
  bool elides_constants = false;
};

void compile_command(const Arguments& arguments);
void run_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);
void peaks_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);
void verify_command(const Arguments& arguments);
void opt_command(const Arguments& arguments);

Options options_from(const Arguments& arguments);
/// Refuses a .tenon file.
void require_onnx(const std::string& path);
/// Replaces the file whole, or not at all. It refuses to replace the model.
void write_text(const Arguments& arguments, const std::string& path, std::string_view text);

/// A file for another machine can be described, but not run.
enum class Purpose : std::uint8_t { Run, Describe };

/// Loads a file that starts, or is named, as a .tenon file does, and compiles any other as ONNX. It
/// gives the graph that `--graph` names.
Model open_model(const Arguments& arguments, Purpose purpose = Purpose::Run);

}  // namespace tenon
