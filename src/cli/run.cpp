// `tenon run`: from files to files.
#include "cli/commands.h"
#include "cli/input_files.h"
#include "cli/inputs.h"
#include "cli/job.h"
#include "cli/output_folder.h"
#include "frontends/onnx/model_file.h"
#include "support/error.h"

namespace tenon {
namespace {

OutputFolder folder_for(const Arguments& arguments, const std::vector<std::string>& outputs) {
  std::vector<std::string> inputs;
  for (const std::string& argument : concatenated(arguments.inputs, arguments.constants))
    inputs = concatenated(std::move(inputs), possible_paths(argument));
  return {arguments.destination, outputs, inputs};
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
  if (job.is_first()) folder_for(arguments, declared_outputs(arguments)).clear();
  throw;
}

}  // namespace

void run_command(const Arguments& arguments) {
  Job job;
  const Model model = open_or_clear(arguments, job);
  job.admit(model);
  std::vector<std::string> names;
  for (const TensorInfo& output : model.outputs()) names.push_back(output.name);
  const OutputFolder folder = folder_for(arguments, names);
  // Before the run, which a signal may end.
  if (job.is_first()) folder.clear();

  const Feed feed = read_inputs(model, arguments.inputs);
  require_given(model, feed);
  const Outputs outputs =
      in_context(arguments.model, [&] { return model.session().run(views_of(feed)); });
  if (job.is_first()) folder.write(outputs);
}

}  // namespace tenon
