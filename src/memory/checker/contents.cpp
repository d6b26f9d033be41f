// Replays the steps in order. Each write leaves a record of the value that it put in a buffer, and
// destroys the records that it may overlap. Each read needs its value's record to be intact.
#include <algorithm>
#include <deque>
#include <utility>

#include "memory/checker/checker.h"
#include "memory/checker/footprints.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

class Replay {
 public:
  Replay(const Graph& graph, const MemoryPlan& plan)
      : plan_(plan), footprints_(graph, plan), intact_(plan.buffers.size()) {}

  void run(const Graph& graph) {
    const std::vector<Value*> inputs = graph.body().parameters();
    for (const Value* input : inputs) record(input);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto feeds = [&](const GraphOutput& output) {
        return output.input == static_cast<int>(i);
      };
      if (!graph.inputs[i].donated && std::ranges::none_of(graph.outputs, feeds)) {
        read_only_.insert(plan_.place(inputs[i]).buffer);
      }
    }
    run(graph.body());
    for (int i = 0; i < std::ssize(graph.outputs); ++i) check_output(graph, i);
  }

 private:
  struct Record {
    const Value* value;
    const Node* destroyed_by = nullptr;
    /// Once a Concat is whole, its record stands for those of its operands.
    Record* absorbed_by = nullptr;
    /// Operands that were written in an outer region, and keep their own records.
    std::vector<Record*> parts;
  };

  void check_output(const Graph& graph, int i) const {
    const GraphOutput& output = graph.outputs[i];
    const Value* value = graph.body().results()[i];
    const Buffer& buffer = plan_.buffer(value);
    const Layout& layout = plan_.place(value).layout;
    using Kind = Buffer::Kind;
    const bool is_home =
        output.kind == GraphOutput::Kind::Returned
            ? buffer.kind == Kind::Output && buffer.port == i
            : buffer.kind != Kind::Output && buffer.port == output.input &&
                  (buffer.kind == Kind::Input) == (output.kind == GraphOutput::Kind::Alias);
    const bool has_spare_room = buffer.kind == Kind::State && plan_.growth.contains(buffer.port);
    if (!is_home || layout.offset != 0 || (!has_spare_room && !layout.is_dense(value->shape()))) {
      reject_plan(graph.body().yield(), "leaves " + output.name + " in the wrong place");
    }
  }

  void run(const Region& region) {
    for (const Node* node : region.nodes()) {
      switch (node->op().form) {
        case Form::Constant:
          record(node->output());
          read_only_.insert(plan_.place(node->output()).buffer);
          break;
        case Form::Gathering: gather(*node); break;
        case Form::If: branch(*node); break;
        case Form::Loop: loop(*node); break;
        case Form::ReadSizes:
        case Form::Yield: read_inputs(*node); break;
        default:
          if (plan_.is_kernel(*node)) {
            run_kernel(*node);
          } else {
            records_[node->output()] = records_.at(node->input());
          }
      }
    }
  }

  Record& record(const Value* value) {
    Record& made = all_records_.emplace_back(Record{value});
    intact_[plan_.place(value).buffer].push_back(&made);
    return *(records_[value] = &made);
  }

  static Record* current(Record*& record) {
    while (record->absorbed_by != nullptr) record = record->absorbed_by;
    return record;
  }

  void require_intact(const Node& reader, Record* record) {
    current(record);
    if (record->destroyed_by != nullptr) {
      reject_plan(reader,
                  "reads a value that " + record->destroyed_by->label() + " has overwritten");
    }
    for (Record* part : record->parts) require_intact(reader, part);
  }

  void read_inputs(const Node& node) {
    for (const Value* input : node.inputs()) {
      require_intact(node, current(records_.at(input)));
      reads_.emplace_back(&node, records_.at(input));
    }
  }

  void destroy_overlapping(const Node& writer, const Value* written) {
    const int buffer = plan_.place(written).buffer;
    if (read_only_.contains(buffer)) reject_plan(writer, "writes a constant or the caller's input");
    if (footprints_.repeats(written)) reject_plan(writer, "writes through a broadcast");
    std::erase_if(intact_[buffer], [&](Record* record) {
      if (record->absorbed_by != nullptr || record->destroyed_by != nullptr) return true;
      if (footprints_.are_disjoint(record->value, written)) return false;
      record->destroyed_by = &writer;
      destroyed_.push_back(record);
      return true;
    });
  }

  void run_kernel(const Node& node) {
    read_inputs(node);
    const Value* result = node.output();
    for (std::size_t i = node.op().form == Form::Update ? 1 : 0; i < node.inputs().size(); ++i) {
      const Place& place = plan_.place(node.input(i));
      const bool is_apart = place.buffer != plan_.place(result).buffer ||
                            footprints_.are_disjoint(node.input(i), result);
      if (!is_apart && (place != plan_.place(result) || !may_overwrite(node, i))) {
        reject_plan(node, "overwrites an operand while it reads it");
      }
    }
    destroy_overlapping(node, result);
    record(result);
  }

  void gather(const Node& concat) {
    Record& whole = record(concat.output());
    for (const Value* operand : concat.inputs()) {
      Record* part = current(records_.at(operand));
      if (part == &whole) continue;
      if (part->destroyed_by == nullptr && part->value->region() == concat.parent() &&
          part->value->type.count() == operand->type.count()) {
        part->absorbed_by = &whole;
        whole.parts = concatenated(std::move(whole.parts), part->parts);
      } else {
        whole.parts.push_back(part);
      }
    }
  }

  /// Each branch starts from the same records. Afterwards, whatever either destroyed is gone.
  void branch(const Node& node) {
    const std::size_t start = destroyed_.size();
    run(node.region(0));
    std::vector<std::pair<Record*, const Node*>> lost;
    for (; destroyed_.size() > start; destroyed_.pop_back()) {
      Record* record = destroyed_.back();
      lost.emplace_back(record, std::exchange(record->destroyed_by, nullptr));
      intact_[plan_.place(record->value).buffer].push_back(record);
    }
    run(node.region(1));
    for (const auto& [record, writer] : lost) {
      if (std::exchange(record->destroyed_by, writer) == nullptr) destroyed_.push_back(record);
    }
    for (const Value* output : node.outputs()) record(output);
  }

  void loop(const Node& node) {
    read_inputs(node);
    const Region& body = node.region();
    const std::vector<Value*> parameters = body.parameters();
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      check_carried(node, parameters[i], body.results()[i]);
      destroy_overlapping(node, node.input(i));
      record(parameters[i]);
    }
    const std::size_t start = reads_.size();
    run(body);
    // The next iteration reads the outer values again.
    for (std::size_t i = start; i < reads_.size(); ++i) {
      const auto [reader, read] = reads_[i];
      if (!body.encloses(*read->value->region())) require_intact(*reader, read);
    }
    for (const Value* output : node.outputs()) record(output);
  }

  /// The next value lies where the parameter does, or the two have whole buffers to swap.
  void check_carried(const Node& loop, const Value* parameter, const Value* next) const {
    const auto can_swap = [&](const Value* value) {
      return plan_.buffer(value).kind == Buffer::Kind::Heap &&
             plan_.place(value).layout == Layout::dense(value->shape());
    };
    const bool in_place =
        plan_.place(parameter) == plan_.place(next) && parameter->type == next->type;
    if (!in_place && !(can_swap(parameter) && can_swap(next))) {
      reject_plan(loop, "does not carry a value to its next iteration");
    }
  }

  const MemoryPlan& plan_;
  Footprints footprints_;
  std::deque<Record> all_records_;
  std::unordered_map<const Value*, Record*> records_;
  std::vector<std::vector<Record*>> intact_;  // by buffer
  std::vector<Record*> destroyed_;            // in order, so that a branch can be undone
  std::vector<std::pair<const Node*, Record*>> reads_;
  std::set<int> read_only_;
};

}  // namespace

void check_contents(const Graph& graph, const MemoryPlan& plan) { Replay(graph, plan).run(graph); }

}  // namespace tenon
