// tenon._core: the runtime, as the Python package uses it.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "arrays.h"
#include "calls.h"
#include "generation.h"
#include "gpu.h"
#include "memory.h"
#include "runtime/cpu/thread_pool.h"
#include "support/error.h"
#include "support/text.h"
#include "tenon/compiler.h"

namespace tenon {
namespace {

void translate_error(const std::exception_ptr& thrown, void* python_type) {
  const auto raise = [&](const char* message) {
    PyErr_SetObject(static_cast<PyObject*>(python_type), to_str(message).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    raise(error.what());
  } catch (const std::bad_alloc&) {
    raise("out of memory");
  }
}

nb::object shape_of(const TensorInfo& info) {
  if (!info.has_rank) return nb::none();
  nb::list shape;
  for (const TensorInfo::Dimension& dimension : info.shape) {
    const auto* name = std::get_if<std::string>(&dimension);
    shape.append(name != nullptr ? to_str(*name) : nb::cast(std::get<std::int64_t>(dimension)));
  }
  return nb::tuple(shape);
}

const char* kind_of(const TensorInfo& info) {
  if (info.key_dtype) return "map";
  return info.is_maps ? "maps" : info.is_sequence ? "sequence" : "tensor";
}

nb::list describe(const std::vector<TensorInfo>& infos) {
  nb::list list;
  for (const TensorInfo& info : infos) {
    list.append(nb::make_tuple(to_str(info.name), numpy_dtype(info.dtype), shape_of(info),
                               kind_of(info), info.is_optional));
  }
  return list;
}

nb::dict metadata_of(const Model& model) {
  nb::dict metadata;
  for (const auto& [name, text] : model.metadata()) metadata[to_str(name)] = to_str(text);
  return metadata;
}

/// The arguments of one run, converted. Python makes it apart from the run, and so knows of any
/// exception whether it came before the run, or after one that has succeeded.
struct Request {
  Request(nb::dict given, nb::dict given_out, const FindInput& find_input,
          std::optional<Stream> stream)
      : inputs(std::move(given)),
        out(std::move(given_out)),
        borrowed(stream),
        input_views(borrowed.views(inputs, find_input)),
        out_views(borrowed.views(out)) {}

  nb::dict inputs;
  nb::dict out;
  Borrowed borrowed;
  Views input_views;
  Views out_views;
  /// For a session, unless it is to run its own.
  std::optional<std::string> graph;
  /// A dense array of bytes.
  std::optional<std::span<std::byte>> arena;
  ValueObserver observer;
  bool has_run = false;

  RunOptions options() const { return {graph, arena, observer}; }
};

void set_arena(Request& request, nb::handle bytes) {
  const TensorView view = request.borrowed.view("arena", bytes);
  request.arena = std::span(static_cast<std::byte*>(view.data), view.shape.at(0));
}

nb::list names_of(const std::vector<std::string>& nodes) {
  nb::list names;
  for (const std::string& node : nodes) names.append(to_str(node));
  return names;
}

void set_observer(Request& request, const nb::callable& observer) {
  request.observer = [held = shared_with_gil<nb::callable>(observer)](const StepValue& result) {
    const nb::gil_scoped_acquire locked;
    (*held)(result.step, result.kind, names_of(result.nodes), to_str(result.name),
            nb::tuple(nb::cast(result.iterations)), to_numpy(result.value));
  };
}

nb::dict memory_needed(const Model& model, const InputShapes& shapes) {
  const MemoryNeeded needed = without_gil([&] { return model.memory_needed(shapes); });
  nb::dict figures;
  figures["arena_bytes"] = needed.arena_bytes;
  figures["output_bytes"] = needed.output_bytes;
  figures["state_bytes"] = needed.state_bytes;
  figures["pinned_bytes"] = needed.pinned_bytes;
  figures["total_bytes"] = needed.total_bytes();
  figures["depends_on_data"] = needed.depends_on_data;
  return figures;
}

template <class Runner>
void make_request(Request* place, const Runner& runner, const nb::dict& inputs, const nb::dict& out,
                  std::optional<Stream> stream) {
  const auto find_input = [&](std::string_view name) { return runner.find_input(name); };
  new (place) Request(inputs, out, find_input, stream);
}

template <class Runner>
void refuse_run(const Runner& runner, const nb::bytes& reason) {
  without_gil([&, text = text_in(reason)] { runner.refuse_run(text); });
}

Outputs outputs_of(const Model& model, const Request& request) {
  return model.run(request.input_views, request.out_views, request.options(),
                   request.borrowed.stream());
}

Outputs outputs_of(Session& session, const Request& request) {
  session.set_stream(request.borrowed.stream());
  return session.run(request.input_views, request.out_views, request.options());
}

/// A result that was left in the caller's memory comes back as the caller's own array.
template <class Runner>
nb::dict run(Runner& runner, Request& request) {
  const Outputs outputs = without_gil([&] { return outputs_of(runner, request); });
  request.has_run = true;
  nb::dict results;
  for (const Output& output : outputs) {
    const nb::object name = to_str(output.name);
    if (request.out_views.contains(output.name)) {
      results[name] = request.out[name];
    } else if (!output.alias_of.empty()) {
      results[name] = request.inputs[nb::cast(output.alias_of)];
    } else {
      results[name] = to_python(output, request.borrowed.stream());
    }
  }
  return results;
}

nb::list profile(Session& session, Request& request, int imagined_threads) {
  session.set_stream(request.borrowed.stream());
  const std::vector<StepTime> times =
      without_gil([&] { return session.profile(request.input_views, imagined_threads); });
  request.has_run = true;
  nb::list steps;
  for (const StepTime& step : times) {
    steps.append(
        nb::make_tuple(step.kind, names_of(step.nodes), step.seconds, step.flops, step.bytes));
  }
  return steps;
}

void set_state(Session& session, std::string_view name, nb::handle array) {
  Borrowed borrowed;
  const TensorView view = borrowed.view(name, array, session.find_input(name));
  if (!view.location.is_host()) session.set_stream(borrowed.stream());
  session.set_state(name, view);
}

std::optional<int> gpu_of(const Model& model) {
  return model.location().is_host() ? std::nullopt : std::optional(model.location().ordinal);
}

/// Every result goes to `out` or an alias. `fork_join` is the address of `GOMP_parallel`.
void run_on_openmp(const Model& model, std::uintptr_t fork_join, const nb::dict& inputs,
                   const nb::dict& out) {
  Borrowed borrowed;
  const Views input_views = borrowed.views(inputs);
  const Views out_views = borrowed.views(out);
  without_gil([&] {
    with_borrowed_threads(std::bit_cast<ForkJoin>(fork_join), model.threads(),
                          [&] { model.run(input_views, out_views); });
  });
}

/// Dense arrays are read where they lie, since they may be all of a model's weights.
std::map<std::string, Tensor> tensors_of(const nb::dict& arrays, std::string_view role) {
  std::map<std::string, Tensor> tensors;
  const std::shared_ptr<Borrowed> borrowed = shared_with_gil<Borrowed>();
  for (const auto& [name, value] : borrowed->views(arrays)) {
    const auto& view = std::get<TensorView>(value);
    if (!view.location.is_host())
      fail("the {} {} must lie in the host's memory", role, quote(name));
    tensors[name] = view.is_dense() ? Tensor(view.dtype, view.shape, view.data, borrowed)
                                    : Tensor::copy_of(view);
  }
  return tensors;
}

void set_constants(Options& options, const nb::dict& arrays) {
  options.constants = tensors_of(arrays, "constant");
}

void set_samples(Options& options, const nb::list& samples) {
  for (const nb::handle sample : samples) {
    const std::string context = fmt::format("sample {}", options.samples.size());
    options.samples.push_back(
        in_context(context, [&] { return tensors_of(nb::cast<nb::dict>(sample), "input"); }));
  }
}

void set_on_progress(Options& options, const nb::callable& listener) {
  const std::shared_ptr<nb::callable> held = shared_with_gil<nb::callable>(listener);
  options.on_progress = [held](std::string_view news) {
    const nb::gil_scoped_acquire locked;
    (*held)(nb::str(news.data(), news.size()));
  };
}

void bind_options(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init())
      .def_rw("threads", &Options::threads)
      .def_rw("cache", &Options::cache)
      .def_rw("dims", &Options::dims)
      .def_rw("shapes", &Options::shapes)
      .def_rw("variants", &Options::variants)
      .def_rw("outputs", &Options::outputs)
      .def_rw("last", &Options::last)
      .def_rw("target", &Options::target)
      .def_rw("precision", &Options::precision)
      .def_rw("max_error", &Options::max_error)
      .def_rw("skip_padding", &Options::skip_padding)
      .def_rw("kv_cache", &Options::kv_cache)
      .def_rw("keep_dtype", &Options::keep_dtype)
      .def_rw("relax_casts", &Options::relax_casts)
      .def_rw("donate", &Options::donate)
      .def_rw("alias", &Options::alias)
      .def_rw("state", &Options::state)
      .def_rw("replaceable", &Options::replaceable)
      .def_rw("shards", &Options::shards)
      .def_rw("refresh_addresses", &Options::refresh_addresses)
      .def_rw("opt_level", &Options::opt_level)
      .def_rw("disable", &Options::disable)
      .def_rw("plugins", &Options::plugins)
      .def_prop_rw(
          "samples", [](const Options&) { return nb::none(); }, set_samples)
      .def_prop_rw(
          "on_progress", [](const Options&) { return nb::none(); }, set_on_progress)
      .def_prop_rw("constants", [](const Options&) { return nb::none(); }, set_constants);
}

void bind_runtime(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def("inputs", [](const Model& model) { return describe(model.inputs()); })
      .def("outputs", [](const Model& model) { return describe(model.outputs()); })
      .def("states", [](const Model& model) { return describe(model.states()); })
      .def("graphs", &Model::graphs)
      .def("graph", &Model::graph)
      .def("metadata", metadata_of)
      .def("report", &Model::report)
      .def("threads", &Model::threads)
      .def("gpu", gpu_of)
      .def("run", run<const Model>)
      .def("refuse_run", refuse_run<Model>)
      .def("run_on_openmp", run_on_openmp)
      .def("replaceable_weights",
           [](const Model& model) { return describe(model.replaceable_weights()); })
      .def("with_weights",
           [](const Model& model, const nb::dict& arrays) {
             Borrowed borrowed;
             const Views weights = borrowed.views(arrays);
             return without_gil([&] { return model.with_weights(weights); });
           })
      .def("memory_needed", memory_needed)
      .def(
          "session",
          [](const Model& model, std::optional<std::int64_t> limit) {
            return model.session({.memory_limit = limit});
          },
          nb::arg().none())
      .def("save", [](const Model& model, const nb::bytes& path) {
        without_gil([&, file = text_in(path)] { model.save(file); });
      });

  nb::class_<Session>(module, "Session")
      .def("run", run<Session>)
      .def("refuse_run", refuse_run<Session>)
      .def("undo_run", &Session::undo_run)
      .def("profile", profile)
      .def("state", [](const Session& session,
                       std::string_view name) { return to_numpy(session.state(name)); })
      .def("set_state", set_state)
      .def("truncate", &Session::truncate)
      .def("reset", &Session::reset)
      .def("save_state",
           [](const Session& session, const nb::bytes& path) {
             without_gil([&, file = text_in(path)] { session.save_state(file); });
           })
      .def("restore_state", [](Session& session, const nb::bytes& path) {
        without_gil([&, file = text_in(path)] { session.restore_state(file); });
      });

  nb::class_<Request>(module, "Request")
      .def("__init__", make_request<Model>, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("__init__", make_request<Session>, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def_rw("graph", &Request::graph)
      .def("set_arena", set_arena)
      .def("set_observer", set_observer)
      .def_ro("has_run", &Request::has_run);
}

}  // namespace
}  // namespace tenon

NB_MODULE(_core, module) {
  using namespace tenon;
  nb::set_leak_warnings(false);  // PyTorch keeps compiled models until the process ends
  PyObject* error = PyErr_NewExceptionWithDoc(
      "tenon.Error", "Any failure in Tenon. The message names the cause.", nullptr, nullptr);
  module.attr("Error") = nb::handle(error);
  nb::register_exception_translator(translate_error, error);
  module.attr("__version__") = TENON_VERSION;

  bind_options(module);
  bind_runtime(module);
  bind_gpu(module);
  bind_memory(module);
  bind_generation(module);
  nb::class_<StopFlag>(module, "StopFlag")
      .def(nb::init())
      .def("set", [](StopFlag& flag, bool is_raised) { flag.is_raised = is_raised; })
      .def("__bool__", [](const StopFlag& flag) { return flag.is_raised.load(); });
  bind_watch(module);
  module.def("load_file", [](const nb::bytes& path, const Options& options) {
    return without_gil(
        [&, file = text_in(path)] { return load(file, options.threads, options.plugins); });
  });
  module.def("load_bytes", [](const nb::bytes& file, const Options& options) {
    return without_gil(
        [&, bytes = bytes_in(file)] { return load(bytes, options.threads, options.plugins); });
  });
}
