#include "compiler/assemble.h"

#include "compiler/definitions.h"
#include "compiler/report.h"
#include "compiler/signature.h"
#include "runtime/loaded_model.h"

namespace tenon {
namespace {

/// A large tensor gets a mapping of its own, whose huge pages spare most of the page faults.
Tensor allocate(const Type& type) {
  constexpr int64_t least_mapped_bytes = 2 << 20;
  const Ints shape = constants_in(type.shape).value_or(Ints());
  if (type.bytes().constant() < least_mapped_bytes) return {type.dtype, shape};
  const auto memory = std::make_shared<Mapping>(Mapping::anonymous(type.bytes().constant()));
  return {type.dtype, shape, memory->data(), memory};
}

}  // namespace

void Assembly::add_target(std::vector<Variant> variants, const Pipeline& pipeline,
                          const std::string& limitation) {
  const CpuTarget& target = pipeline.target();
  const auto program = std::make_shared<plan::ProgramT>();
  program->target = target.name;
  program->architecture = target.architecture;
  program->features = target.features;
  program->limitation = limitation;

  Code& code = code_.emplace_back();
  const Compilation& usual = variants.front().compilation;
  describe_signature(usual.graph, variants.back().compilation.graph, *program, weights_);
  pipeline.observe("generate_code", usual.graph, [&] {
    CodeGenerator generator(target);
    std::vector<EmittedVariant> emitted;
    emitted.reserve(variants.size());
    for (const Variant& variant : variants) {
      emitted.push_back(
          emit_variant(variant.compilation, variant.assumptions, *program, generator, weights_));
    }
    program->report = make_report(usual, emitted.front(), target.name, weights_.take_bytes_used());
    code = generator.finish();
    for (EmittedVariant& variant : emitted) {
      for (const auto& [node, step] : variant.steps) {
        if (!step->host) step->entry_point = code.entry_points[step->entry_point];
      }
      program->variants.push_back(std::move(variant.variant));
    }
  });

  variants.clear();  // so that the pool holds the last reference to each weight
  targets_.push_back({program, code.bytes});
}

Model Assembly::finish(const Options& options, const WeightMemory& memory) && {
  Mapping file =
      write_file(std::move(weights_), targets_, std::bind_front(&WeightMemory::discard, &memory));
  return Model(std::make_shared<const LoadedModel>(std::move(file), Checksums::Trust,
                                                   options.threads, options.plugins));
}

Model assemble(std::vector<Variant> variants, const Pipeline& pipeline) {
  Assembly assembly;
  assembly.add_target(std::move(variants), pipeline);
  return std::move(assembly).finish(pipeline.options(), pipeline.weights());
}

Model compile_graph(Graph graph, const Options& options, const CpuTarget& target) {
  const Pipeline pipeline(options, target, graph.ops(), rules_for(options.precision));
  std::vector<Variant> variants;
  variants.push_back({Compilation(std::move(graph)), {}});
  pipeline.run(variants[0].compilation);
  return assemble(std::move(variants), pipeline);
}

Evaluator evaluator_for(const Options& options) {
  // Each node rounds its own result, as it would if it were not folded and not fused.
  const Options plain{.disable = {"fold_constants", "fold_weights", "fuse_patterns",
                                  "fuse_epilogues", "fuse_loops", "layout", "choose_algorithms"},
                      .plugins = options.plugins};
  return [plain](Graph graph, const std::vector<Tensor>& inputs) {
    Views views;
    for (std::size_t i = 0; i < inputs.size(); ++i) views[graph.inputs[i].name] = inputs[i].view();
    std::vector<Tensor> results;
    Views out;
    for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
      results.push_back(allocate(graph.body().results()[i]->type));
      out[graph.outputs[i].name] = results.back().view();
    }
    compile_graph(std::move(graph), plain, CpuTarget::named("native")).run(views, out);
    return results;
  };
}

}  // namespace tenon
