// `tenon run`: from files to files.
#include "cli/commands.h"
#include "cli/input_files.h"
#include "cli/inputs.h"
#include "cli/job.h"
#include "cli/output_folder.h"
#include "cli/value_tools.h"
#include "frontends/onnx/model_file.h"
#include "support/error.h"

namespace tenon {
namespace {

std::vector<std::string> files_read(const Arguments& arguments) {
  std::vector<std::string> inputs;
  for (const std::string& argument : concatenated(arguments.inputs, arguments.constants))
    inputs = concatenated(std::move(inputs), possible_paths(argument));
  return inputs;
}

/// Only the first rank has one, and only with `-o`.
std::optional<OutputFolder> folder_for(const Arguments& arguments, const Job& job,
                                       const std::vector<std::string>& outputs) {
  if (!job.is_first() || arguments.destination.empty()) return std::nullopt;
  return OutputFolder(arguments.destination, outputs, files_read(arguments));
}

/// For a model that does not compile. One that cannot even be read has none.
std::vector<std::string> declared_outputs(const Arguments& arguments) try {
  if (!arguments.options.outputs.empty()) return arguments.options.outputs;
  const onnx::ModelFile file = onnx::ModelFile::open(arguments.model);
  std::vector<std::string> names;
  for (const onnx::ValueInfoProto& output : file.proto().graph.outputs)
    names.emplace_back(output.name);
  return names;
} catch (const Error&) {
  return {};
}

Model open_or_clear(const Arguments& arguments, const Job& job) try {
  return open_model(arguments);
} catch (const Error&) {
  if (const auto folder = folder_for(arguments, job, declared_outputs(arguments))) folder->clear();
  throw;
}

}  // namespace

void run_command(const Arguments& arguments) {
  if (arguments.destination.empty() && arguments.value_folder.empty() && !arguments.finds_nan)
    throw UsageError("-o is required");
  Job job;
  const Model model = open_or_clear(arguments, job);
  job.admit(model);
  std::vector<std::string> names;
  for (const TensorInfo& output : model.outputs()) names.push_back(output.name);
  const std::optional<OutputFolder> folder = folder_for(arguments, job, names);
  // Before the run, which a signal may end.
  if (folder) folder->clear();

  const Feed feed = read_inputs(model, arguments.inputs);
  require_given(model, feed);
  std::optional<ValueFolder> values;
  if (job.is_first() && !arguments.value_folder.empty())
    values.emplace(arguments.value_folder, files_read(arguments));
  NanFinder finder(feed);
  const ValueObserver observer = [&](const StepValue& result) {
    if (values) values->write(result);
    if (arguments.finds_nan) finder.look_at(result);
  };
  const RunOptions options{.observer = values || arguments.finds_nan ? observer : nullptr};
  const Outputs outputs =
      in_context(arguments.model, [&] { return model.session().run(views_of(feed), {}, options); });
  if (folder) folder->write(outputs);
  if (values) values->finish();
  if (arguments.finds_nan && !finder.has_found() && job.is_first())
    fmt::print("Every step's results are finite\n");
}

}  // namespace tenon
