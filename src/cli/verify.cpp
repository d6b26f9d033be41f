// `tenon verify`: the optimised model against -O0. On a mismatch it searches for where the two part
// ways, and for the rule or stage that is to blame.
#include <cmath>

#include "cli/inputs.h"
#include "cli/output_folder.h"
#include "cli/report_json.h"
#include "compiler/compile.h"
#include "compiler/definitions.h"
#include "compiler/model_paths.h"
#include "compiler/pipeline.h"
#include "support/comparison.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

using Tensors = std::map<std::string, Tensor>;

constexpr double f32_tolerance = 1e-4;
constexpr double f16_tolerance = 1e-2;
/// For bf16, and for models that round their activations to 8 bits or fewer.
constexpr double coarse_tolerance = 5e-2;

/// Of the RMS error, by which a model in integers is judged.
std::optional<double> rms_tolerance_for(const Options& options) {
  if (options.precision == "int8") return 0.1;
  if (options.precision == "int4") return 0.4;
  return options.precision == "auto" ? std::optional(options.max_error) : std::nullopt;
}

double tolerance_for(const IrGraph& graph, const Options& options) {
  if (const std::optional<double> tolerance = rms_tolerance_for(options)) return *tolerance;
  double tolerance = options.precision == "bf16" ? coarse_tolerance : f32_tolerance;
  for (const Node* node : all_nodes(graph.body())) {
    for (const Value* result : node->outputs()) {
      const DType dtype = result->dtype();
      const bool quantises = (node->is("Quantise") || node->is("Cast")) &&
                             is_float(node->input()->dtype()) && bytes_of(dtype) == 1 &&
                             dtype != DType::Bool;
      const bool allows_bytes =
          node->is("GgufBlocks") ||
          (node->is("Dequantise") && node->attributes.size("allows_bytes") != 0);
      if (dtype == DType::BF16 || quantises || allows_bytes) return coarse_tolerance;
      if (dtype == DType::F16) tolerance = std::max(tolerance, f16_tolerance);
    }
  }
  return tolerance;
}

bool holds_only_nan(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return false;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!std::isnan(number_at(tensor, i))) return false;
  }
  return tensor.size() > 0;
}

/// Integers prove little then, since they may be sizes, or the ArgMax of those NaNs.
bool floats_are_all_nan(const Tensors& results) {
  bool has_nan = false;
  for (const auto& [name, tensor] : results) {
    if (!is_float(tensor.dtype()) || tensor.size() == 0) continue;
    if (!holds_only_nan(tensor)) return false;
    has_nan = true;
  }
  return has_nan;
}

std::optional<std::string> find_other_string(const Tensor& got, const Tensor& expected) {
  if (got.shape() != expected.shape()) return find_mismatch(got, expected, 0);
  const auto strings = got.values<std::string_view>();
  const auto [wrong, right] = std::ranges::mismatch(strings, expected.values<std::string_view>());
  if (wrong == strings.end()) return std::nullopt;
  return fmt::format("element {} is {}, not {}", wrong - strings.begin(), quote(*wrong),
                     quote(*right));
}

struct Mismatch {
  std::string value;
  std::string detail;
};

class Verification {
 public:
  explicit Verification(const Arguments& arguments)
      : path_(arguments.model),
        options_(options_from(arguments)),
        definitions_(definitions_with(options_, host_backend())),
        file_(in_context(path_, [&] { return open_model_file(path_, options_); })) {
    options_.cache = false;
    const Model plain = compile_plain(options_);
    inputs_ = inputs_for(plain, arguments, Generated::ForChecking);
    expected_ = results_of(plain);
    // So that the values which are traced are those of this run's variant.
    InputShapes& shapes = *options_.variants.emplace(options_.variants.begin());
    for (const auto& [name, value] : inputs_) {
      if (const auto* tensor = std::get_if<Tensor>(&value)) shapes[name] = tensor->shape();
    }
    const Pipeline pipeline(options_, host_backend(), definitions_.ops, definitions_.rules);
    graph_.emplace(import_first_variant(file_, definitions_.ops, pipeline));
    tolerance_ = arguments.tolerance.value_or(tolerance_for(*graph_, options_));
    if (const auto unsteady = compare(results_of(plain), expected_)) {
      fail(
          "{}: {} differs between two runs at -O0, so there is nothing to compare with; give each "
          "random operator a seed",
          path_, quote(unsteady->value));
    }
  }

  void run() const {
    const Model model = compile(path_, options_);
    const Tensors results = results_of(model);
    const std::optional<Mismatch> mismatch = compare(results, expected_);
    if (!mismatch) return conclude(results);
    fmt::print("{} differs from -O0: {}\n", quote(mismatch->value), mismatch->detail);
    // Each compile with "auto" is a long search, and may end in another mix.
    if (options_.precision != "auto") explain(model, *mismatch);
    fail("{}: the optimised model differs from -O0 by more than {}", path_, bound());
  }

 private:
  void conclude(const Tensors& results) const {
    bool has_nan = false;
    for (const auto& [name, expected] : expected_) {
      if (holds_only_nan(expected)) {
        fmt::print("{} holds only NaN, with and without optimisation\n", quote(name));
        has_nan = true;
      } else if (judges_by_rms() && expected.dtype() != DType::String) {
        fmt::print("{} agrees, with a relative RMS error of {:.3g}\n", quote(name),
                   rms_error(results.at(name), expected));
      } else {
        fmt::print("{} agrees\n", quote(name));
      }
    }
    if (floats_are_all_nan(expected_)) {
      fail(
          "{}: every float in the results is NaN, so there is nothing to compare; give real inputs "
          "with --input",
          path_);
    }
    fmt::print("The optimised model agrees with -O0 to {}{}.\n", bound(),
               has_nan ? ", but the results that hold only NaN prove nothing" : "");
  }

  void explain(const Model& model, const Mismatch& at_the_end) const {
    const Mismatch first = first_divergence().value_or(at_the_end);
    fmt::print("The first value that diverges is {}: {}\n", quote(first.value), first.detail);
    const std::optional<std::string> culprit = find_culprit(model);
    fmt::print("{}\n", culprit ? "It is cured by --disable " + printable(*culprit)
                               : "No one rule or pass cures it when it is disabled.");
  }

  bool judges_by_rms() const { return rms_tolerance_for(options_).has_value(); }
  std::string bound() const {
    return fmt::format("{:g} of the {}", tolerance_, judges_by_rms() ? "RMS" : "largest value");
  }

  Model compile_plain(Options options) const {
    options.opt_level = 0;
    options.shards = 1;
    return compile(path_, options);
  }

  /// The outputs and the state. A model with state runs twice, so that it reads what it wrote.
  Tensors results_of(const Model& model) const {
    Session session = model.session();
    Tensors results;
    for (int runs = model.states().empty() ? 1 : 2; runs > 0; --runs) {
      Feed given = inputs_;
      for (auto& [name, value] : given) {  // the model may overwrite them
        if (auto* tensor = std::get_if<Tensor>(&value)) *tensor = Tensor::copy_of(tensor->view());
      }
      for (const Output& output : in_context(path_, [&] { return session.run(views_of(given)); })) {
        for (const auto& [suffix, tensor] : parts_of(output)) {
          const std::string part = suffix.empty() ? "" : "[" + suffix.substr(1) + "]";
          results[output.name + part] = Tensor::copy_of(tensor.view());
        }
      }
    }
    for (const TensorInfo& state : model.states()) results[state.name] = session.state(state.name);
    return results;
  }

  std::optional<Mismatch> compare(const Tensors& got, const Tensors& expected) const {
    for (const auto& [name, wanted] : expected) {
      if (!got.contains(name)) return Mismatch{name, "it is missing"};
      if (const auto detail = compare(got.at(name), wanted)) return Mismatch{name, *detail};
    }
    for (const auto& [name, tensor] : got) {
      if (!expected.contains(name)) return Mismatch{name, "-O0 has no such result"};
    }
    return std::nullopt;
  }

  std::optional<std::string> compare(const Tensor& got, const Tensor& expected) const {
    if (expected.dtype() == DType::String) return find_other_string(got, expected);
    return judges_by_rms() ? find_rms_mismatch(got, expected, tolerance_)
                           : find_mismatch(got, expected, tolerance_);
  }

  /// Ends the model after `count` of its named values, and returns those that the rest would read.
  /// Returning every value instead would switch off the fusion that may be at fault.
  std::optional<Mismatch> probe(const std::vector<const Value*>& named, std::size_t count) const {
    std::set<const Node*> before;
    for (const Node* node : graph_->body().nodes()) {
      before.insert(node);
      if (node == named[count - 1]->producer()) break;
    }
    Options options = options_;
    options.outputs.clear();
    options.alias.clear();
    options.last.clear();
    options.keep_dtype.clear();
    for (const Value* value : std::span(named).first(count)) {
      const auto is_later = [&](const Use& use) {
        return !before.contains(ancestor_in(graph_->body(), use.user));
      };
      if (std::ranges::any_of(value->uses(), is_later)) options.outputs.push_back(value->name);
    }
    if (options.outputs.empty()) return std::nullopt;
    const auto probed = [&](const Model& model) {
      Tensors results = results_of(model);
      std::erase_if(results, [&](const auto& entry) {
        return std::ranges::count(options.outputs, entry.first) == 0;
      });
      return results;
    };
    return compare(probed(compile(path_, options)), probed(compile_plain(options)));
  }

  std::optional<Mismatch> first_divergence() const {
    std::set<onnx::Text> in_model;
    for (const onnx::NodeProto& node : file_.proto().graph.nodes)
      in_model.insert(node.outputs.begin(), node.outputs.end());
    std::vector<const Value*> named;
    for (const Node* node : graph_->body().nodes()) {
      for (const Value* result : node->outputs()) {
        if (!result->name.empty() && in_model.contains(result->name)) named.push_back(result);
      }
    }
    std::optional<Mismatch> earliest;
    for (std::size_t agreeing = 0, differing = named.size() + 1; agreeing + 1 < differing;) {
      const std::size_t middle = (agreeing + differing) / 2;
      std::optional<Mismatch> found = probe(named, middle);
      (found ? differing : agreeing) = middle;
      if (found) earliest = std::move(found);
    }
    return earliest;
  }

  /// Rules come first, since disabling their whole stage would cure it too. Late ones come before
  /// those that only prepare for them.
  std::optional<std::string> find_culprit(const Model& model) const {
    const Json fired = report_of(model)["fusions"];
    std::vector<RuleDefinition> rules;
    for (const auto& backend : backends_for(options_.target)) {
      const Definitions definitions = definitions_with(options_, *backend);
      for (const RuleDefinition& rule : definitions.rules.all()) {
        if (rule.phase != Phase::Pack && fired.contains(rule.name)) rules.push_back(rule);
      }
    }
    std::ranges::stable_sort(rules, std::greater(), &RuleDefinition::phase);
    std::vector<std::string> suspects;
    suspects.reserve(rules.size());
    for (const RuleDefinition& rule : rules) suspects.push_back(rule.name);
    const std::vector<std::string> stages = Pipeline::optional_stage_names();
    suspects.insert(suspects.end(), stages.rbegin(), stages.rend());

    std::set<std::string> tried;
    for (const std::string& suspect : suspects) {
      if (!tried.insert(suspect).second) continue;
      Options options = options_;
      options.disable.push_back(suspect);
      if (!compare(results_of(compile(path_, options)), expected_)) return suspect;
    }
    return std::nullopt;
  }

  std::string path_;
  Options options_;
  Definitions definitions_;
  onnx::ModelFile file_;
  std::optional<IrGraph> graph_;
  Feed inputs_;
  Tensors expected_;
  double tolerance_ = 0;
};

}  // namespace

void verify_command(const Arguments& arguments) {
  require_onnx(arguments.model);
  Verification(arguments).run();
}

}  // namespace tenon
