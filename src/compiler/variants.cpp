#include "compiler/variants.h"

#include <algorithm>
#include <array>

#include "compiler/interface.h"
#include "compiler/ranks.h"
#include "compiler/replaceable_weights.h"
#include "frontends/onnx/ports.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

/// Tables, images, sequences, lists, volumes and scalars.
constexpr std::array<int64_t, 6> likely_ranks{2, 4, 3, 1, 5, 0};
/// How many of those are compiled ahead, if the model can take them.
constexpr int max_ranks_ahead = 3;
/// Where those fail, the lengths of list and the sizes that are tried.
constexpr std::array<int64_t, 8> other_guesses{1, 2, 3, 4, 5, 6, 8, 0};
/// A search for an example that the model can take imports about this many nodes, or ends.
constexpr int64_t search_nodes = 50'000;
constexpr Range search_attempts{8, 400};

enum class Cases : std::uint8_t { First, Both };

struct Import {
  Variant variant;
  bool is_specialised;
};

Import import_case(onnx::ModelFile& file, const Registry& ops, const Pipeline& pipeline,
                   const onnx::Case& served) {
  const Options& options = pipeline.options();
  Interface interface = interface_of(file.proto().graph, options);
  onnx::Imported imported{IrGraph(ops)};
  pipeline.observe("import", imported.graph, [&] {
    imported = import_with(file, ops, options, interface, served, pipeline.replaceable());
  });
  Compilation compilation(std::move(imported.graph));
  compilation.interface = std::move(interface);
  pipeline.apply_options(compilation);
  return {{std::move(compilation), std::move(imported.assumptions)}, imported.is_specialised};
}

bool serve_the_same_runs(const Import& a, const Import& b) {
  const auto parameters = [](const Import& import) {
    return import.variant.compilation.graph.body().parameters();
  };
  return a.is_specialised == b.is_specialised &&
         std::ranges::equal(parameters(a), parameters(b), {}, &Value::rank, &Value::rank) &&
         std::ranges::equal(a.variant.assumptions.of_ranks, b.variant.assumptions.of_ranks, {},
                            &Condition::violation, &Condition::violation);
}

std::set<std::string> outputs_with_rank(const IrGraph& graph) {
  std::set<std::string> names;
  for (const CompoundPort& port : graph.compound_outputs) {
    if (!port.rank.empty()) names.insert(port.name);
  }
  return names;
}

/// One step of a depth-first search: the last choice that has a next value takes it, and those
/// after it are dropped. None is left at the end.
void advance(Ints& choices, int64_t values) {
  while (!choices.empty() && ++choices.back() == values) choices.pop_back();
}

class VariantImporter {
 public:
  VariantImporter(onnx::ModelFile& file, const Registry& ops, const Pipeline& pipeline)
      : file_(file),
        ops_(ops),
        pipeline_(pipeline),
        options_(pipeline.options()),
        attempts_left_(std::clamp(search_nodes / (1 + std::ssize(file.proto().graph.nodes)),
                                  search_attempts.min, search_attempts.max)) {}

  Variants all() && {
    // A later variant may find that an output needs its rank, which the earlier ones then lack.
    const auto is_behind = [&](const Import& import) {
      return outputs_with_rank(import.variant.compilation.graph) != outputs_with_rank_;
    };
    do {
      imports_.clear();
      add_all();
    } while (std::ranges::any_of(imports_, is_behind));
    require_any();
    std::ranges::stable_partition(imports_, &Import::is_specialised);
    Variants variants{.refusal = refusal_};
    for (Import& import : imports_) variants.list.push_back(std::move(import.variant));
    return variants;
  }

  IrGraph first() && {
    add_first(Cases::First);
    require_any();
    return std::move(imports_[0].variant.compilation.graph);
  }

 private:
  void require_any() const {
    if (imports_.empty()) throw Error(failure_);
  }

  void add_all() {
    if (file_.conversion()) return add_first(Cases::First);
    if (options_.shards > 1) {
      if (options_.variants.size() > 1) fail("variants: a model with shards can have only one");
      return add_first(Cases::Both);
    }
    add_likely(Cases::Both, max_ranks_ahead);
    for (const InputShapes& shapes : options_.variants) add_given(shapes, Cases::Both);
  }

  void add_first(Cases cases) {
    options_.variants.empty() ? add_likely(cases, 1) : add_given(options_.variants[0], cases);
  }

  void add_given(const InputShapes& shapes, Cases cases) {
    in_context("variants", [&] { onnx::check_example(file_.proto().graph, shapes); });
    failure_.clear();
    if (!add({.shapes = shapes}, cases)) throw Error(failure_);
  }

  void add_likely(Cases cases, int wanted) {
    const std::vector<std::string> unranked = unranked_inputs();
    if (unranked.empty()) {
      if (add_likely_sizes({}, cases, wanted > 1)) search_guesses({}, cases);
      return;
    }
    int found = 0;
    for (const int64_t rank : likely_ranks) {
      InputShapes shapes;
      for (const std::string& name : unranked) shapes[name] = Ints(rank, onnx::open_size);
      const std::size_t before = imports_.size();
      add_likely_sizes(shapes, found == 0 ? cases : Cases::First, found == 0 && wanted > 1);
      if (imports_.size() > before && ++found == wanted) return;
    }
    search_ranks(unranked, cases);
    if (!imports_.empty()) return;
    failure_ = fmt::format(
        "input {} declares no rank, and the model fits none that was tried; give its shape with "
        "the `variants` or `shapes` option (--variant, --shape). With rank {}: {}",
        quote(unranked[0]), likely_ranks[0], failure_);
  }

  /// Until a variant is found, tries each mixture of the likely ranks.
  void search_ranks(const std::vector<std::string>& unranked, Cases cases) {
    Ints choices(unranked.size(), 0);
    while (!choices.empty() && imports_.empty() && attempts_left_ > 0) {
      choices.resize(unranked.size(), 0);
      InputShapes shapes;
      for (std::size_t i = 0; i < unranked.size(); ++i)
        shapes[unranked[i]] = Ints(likely_ranks.at(choices[i]), onnx::open_size);
      search_guesses(shapes, cases);
      advance(choices, std::ssize(likely_ranks));
    }
  }

  /// The same for the open sizes that ranks follow from.
  void search_guesses(const InputShapes& shapes, Cases cases) {
    Ints choices;
    do {
      if (!imports_.empty() || attempts_left_-- <= 0) return;
      add({.shapes = shapes}, cases, choices);
      choices.resize(guess_count_, 0);
      advance(choices, std::ssize(other_guesses));
    } while (!choices.empty());
  }

  /// Where sizes decide a rank, a batch of one and a list of two are likely too. Returns whether
  /// any do.
  bool add_likely_sizes(const InputShapes& shapes, Cases cases, bool wants_several) {
    bool has_one = add({.shapes = shapes}, cases);
    if (guess_count_ == 0) return false;
    for (const int64_t leading : {1, 2}) {
      if (has_one && !wants_several) break;
      has_one = add({.shapes = shapes, .leading_size = leading}, has_one ? Cases::First : cases) ||
                has_one;
    }
    return true;
  }

  std::vector<std::string> unranked_inputs() const {
    std::vector<std::string> names = onnx::unranked_inputs(file_.proto().graph);
    std::erase_if(names, [&](const std::string& name) {
      return options_.shapes.contains(name) || options_.constants.contains(name);
    });
    return names;
  }

  /// Either case may be impossible on its own: labels can lie, and an axis must be a constant.
  /// Returns whether one is possible. `choices` pick the first guesses among `other_guesses`.
  bool add(const onnx::Example& example, Cases cases, const Ints& choices = {}) {
    guess_count_ = 0;
    std::string error;
    std::optional<Import> expected = try_import({example, true}, choices, error);
    const bool needs_general = !expected || (expected->is_specialised && cases == Cases::Both);
    const bool has_expected = expected.has_value();
    if (expected) keep(*std::move(expected));
    if (!needs_general) return true;

    std::optional<Import> general =
        try_import({.example = example, .may_add_to_those = !has_expected}, choices, error);
    if (!has_expected && !general) {
      if (failure_.empty()) failure_ = error;
      return false;
    }
    if (has_expected && general) error = refusal_of(general->variant.compilation.graph);
    if (has_expected && !error.empty()) {
      refusal_ = error;
    } else if (general) {
      // It may miss a pair, and must not bring its whole weights back for that.
      if (has_expected) general->variant.compilation.lone_products = LoneProducts::All;
      keep(*std::move(general));
    }
    return true;
  }

  std::string refusal_of(const IrGraph& general) const {
    if (!options_.skip_padding.empty()) return "skip_padding needs sizes of one name to be equal";
    return ranks_to_split_over(general, options_) > 1 ? refusal_to_split(general) : "";
  }

  std::optional<Import> try_import(onnx::Case served, const Ints& choices, std::string& error) try {
    served.outputs_with_rank = outputs_with_rank_;
    served.guess = [&, next = std::size_t{0}](int64_t likely) mutable {
      guess_count_ = std::max(guess_count_, ++next);
      return next <= choices.size() ? other_guesses.at(choices[next - 1]) : likely;
    };
    return import_case(file_, ops_, pipeline_, served);
  } catch (const InternalError&) {
    throw;
  } catch (const Error& refusal) {
    error = refusal.what();
    return std::nullopt;
  }

  void keep(Import import) {
    const auto is_twin = [&](const Import& other) { return serve_the_same_runs(import, other); };
    if (std::ranges::any_of(imports_, is_twin)) return;
    outputs_with_rank_.merge(outputs_with_rank(import.variant.compilation.graph));
    imports_.push_back(std::move(import));
  }

  onnx::ModelFile& file_;
  const Registry& ops_;
  const Pipeline& pipeline_;
  const Options& options_;
  std::vector<Import> imports_;
  std::set<std::string> outputs_with_rank_;
  int64_t attempts_left_;
  std::size_t guess_count_ = 0;  // for the last example
  std::string refusal_;
  std::string failure_;  // of the first example that has no variant at all
};

}  // namespace

Variants import_variants(onnx::ModelFile& file, const Registry& ops, const Pipeline& pipeline) {
  return VariantImporter(file, ops, pipeline).all();
}

IrGraph import_first_variant(onnx::ModelFile& file, const Registry& ops, const Pipeline& pipeline) {
  return VariantImporter(file, ops, pipeline).first();
}

Variant import_variant(onnx::ModelFile& file, const Registry& ops, const Pipeline& pipeline,
                       const InputShapes& shapes, bool expected_case) {
  return import_case(file, ops, pipeline, {{.shapes = shapes}, expected_case}).variant;
}

onnx::Imported import_with(onnx::ModelFile& file, const Registry& ops, const Options& options,
                           const Interface& interface, const onnx::Case& served,
                           ReplaceableWeights* replaceable) {
  const auto evaluate = [&](Value* value) {
    if (replaceable != nullptr) {
      if (std::optional<Tensor> weight = replaceable->fix_behind(value)) return weight;
    }
    std::optional<Tensor> result = try_evaluate(value, ops, evaluator_for(options));
    // It may have read a whole weight.
    if (result) std::ranges::for_each(file.mapped_files(), drop_pages);
    return result;
  };
  const auto stand_in = [&](Builder& builder, onnx::Text name) {
    return replaceable != nullptr ? replaceable->stand_in(builder, name) : nullptr;
  };
  if (replaceable != nullptr) {
    for (const std::string& name : interface.written_inputs())
      replaceable->fix(name, "it is a variable, or another input that runs write");
    for (const auto& [name, value] : options.constants)
      replaceable->fix(name, "the option `constants` gives it");
  }
  std::set<std::string> plain_outputs;
  std::set<std::string> states;
  for (const auto& [name, axis] : options.last) plain_outputs.insert(name);
  for (const Interface::Port& port : interface.outputs) {
    if (port.kind != GraphOutput::Kind::Returned) plain_outputs.insert(port.name);
    if (port.kind == GraphOutput::Kind::State) states.insert(port.input);
  }
  return onnx::import_model(file, ops,
                            {.dims = options.dims,
                             .shapes = options.shapes,
                             .constants = options.constants,
                             .outputs = interface.output_names(),
                             .outputs_of_one_rank = plain_outputs,
                             .required_inputs = interface.written_inputs(),
                             .states = states,
                             .ranks = options.shards > 1 ? options.shards : 0,
                             .served = served,
                             .evaluate = evaluate,
                             .stand_in = stand_in});
}

}  // namespace tenon
