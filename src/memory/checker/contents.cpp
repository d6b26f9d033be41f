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
  Replay(const IrGraph& graph, const MemoryPlan& plan)
      : plan_(plan),
        footprints_(graph, plan),
        intact_(plan.buffers.size()),
        unbound_(symbols_bound_in(graph.body())) {}

  void run(const IrGraph& graph) {
    for (const Node* node : all_nodes(graph.body())) {
      if (node->op().form == Form::Gathering) find_windows(*node);
    }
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
    const Region* region;  // in which it was written
    const Node* destroyed_by = nullptr;
    /// Once a Concat is whole, its record stands for those of its operands.
    Record* absorbed_by = nullptr;
    /// Operands that were written in an outer region, and keep their own records.
    std::vector<Record*> parts;
  };

  using Records = std::multimap<Footprints::Slot, Record*>;

  bool only_shows_input(const Node* node) const {
    return node != nullptr && (node->op().form == Form::View ||
                               (node->op().form == Form::Copy && !plan_.is_kernel(*node)));
  }

  void find_windows(const Node& concat) {
    for (const Value* operand : concat.inputs()) {
      const Value* written = operand;
      while (only_shows_input(written->producer())) written = written->producer()->input();
      if (written->type.count() != operand->type.count()) windows_[written].push_back(operand);
    }
  }

  /// Whether both values start their buffer, with the strides that the runtime gives to spare room.
  bool has_spare_room(const Value* current, const Value* next) const {
    const Growth& growth = plan_.growth.at(current);
    Shape roomy = current->shape();
    Shape next_roomy = next->shape();
    roomy[growth.axis] = next_roomy[growth.axis] = growth.capacity;
    const Place place{plan_.place(current).buffer, Layout::dense(roomy)};
    return roomy == next_roomy && plan_.place(current) == place && plan_.place(next) == place;
  }

  void check_output(const IrGraph& graph, int i) const {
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
    const bool is_spread = buffer.kind == Kind::State && plan_.growth.contains(buffer.owner);
    if (!is_home || (is_spread ? !has_spare_room(buffer.owner, value)
                               : layout != Layout::dense(value->shape()))) {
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
            records_.emplace(node->output(), records_.at(node->input()));
          }
      }
      bind(*node);
    }
    for (const Node* node : region.nodes()) {
      for (const Size& symbol : node->binds()) unbound_.insert(symbol.str());
    }
  }

  void bind(const Node& node) {
    for (const Size& symbol : node.binds()) unbound_.erase(symbol.str());
  }

  void require_address(const Node& node, const Value* value) const {
    if (unbound_.empty()) return;
    const Layout& layout = plan_.place(value).layout;
    std::set<std::string> symbols;
    collect_symbols(layout.offset, symbols);
    for (const Size& stride : layout.strides) collect_symbols(stride, symbols);
    for (const std::string& symbol : symbols) {
      if (unbound_.contains(symbol)) reject_plan(node, "needs " + symbol + " before it is bound");
    }
  }

  Record& record(const Value* value) {
    const auto add = [&](const Value* held) {
      records_[held] = &all_records_.emplace_back(Record{held, value->region()});
      list_as_intact(records_[held]);
    };
    for (const Value* window : windows_of(value)) add(window);
    add(value);
    return all_records_.back();
  }

  void list_as_intact(Record* record) {
    intact_[plan_.place(record->value).buffer].emplace(footprints_.slot_of(record->value), record);
  }

  void unlist(const Record* record) {
    Records& records = intact_[plan_.place(record->value).buffer];
    for (auto [entry, last] = records.equal_range(footprints_.slot_of(record->value));
         entry != last;) {
      entry = entry->second == record ? records.erase(entry) : std::next(entry);
    }
  }

  std::span<const Value* const> windows_of(const Value* value) const {
    const auto found = windows_.find(value);
    return found == windows_.end() ? std::span<const Value* const>() : found->second;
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
      require_address(node, input);
      require_intact(node, current(records_.at(input)));
      reads_.emplace_back(&node, records_.at(input));
    }
  }

  void destroy_overlapping(const Node& writer, const Value* written) {
    if (written->type.count() == 0) return;
    const int buffer = plan_.place(written).buffer;
    if (read_only_.contains(buffer)) reject_plan(writer, "writes a constant or the caller's input");
    if (footprints_.repeats(written)) reject_plan(writer, "writes through a broadcast");
    // Of a Concat that holds `written`, only the records in the same operand need a look.
    Records& records = intact_[buffer];
    for (auto next = records.begin(); next != records.end();) {
      const Node* concat = next->first.first;
      const auto end = records.upper_bound({concat, SIZE_MAX});
      const bool is_crowded = concat != nullptr && std::next(next) != end;
      const Footprints::Slot slot =
          is_crowded ? footprints_.find_slot(written, concat) : Footprints::Slot();
      auto [entry, last] = slot.first != nullptr ? records.equal_range(slot) : std::pair(next, end);
      while (entry != last) {
        entry = survives(*entry->second, writer, written) ? std::next(entry) : records.erase(entry);
      }
      next = end;
    }
  }

  bool survives(Record& record, const Node& writer, const Value* written) {
    if (record.destroyed_by != nullptr) return false;
    if (footprints_.are_disjoint(record.value, written)) return true;
    record.destroyed_by = &writer;
    destroyed_.push_back(&record);
    return false;
  }

  void run_kernel(const Node& node) {
    read_inputs(node);
    for (const Value* result : node.outputs()) write(node, result);
  }

  void write(const Node& node, const Value* result) {
    for (std::size_t i = node.op().form == Form::Update ? 1 : 0; i < node.inputs().size(); ++i) {
      const Place& place = plan_.place(node.input(i));
      const bool is_apart = place.buffer != plan_.place(result).buffer ||
                            footprints_.are_disjoint(node.input(i), result);
      if (!is_apart && (place != plan_.place(result) || !may_overwrite(node, i))) {
        reject_plan(node, "overwrites an operand while it reads it");
      }
    }
    require_address(node, result);
    destroy_overlapping(node, result);
    record(result);
  }

  void gather(const Node& concat) {
    Record& whole = record(concat.output());
    for (const Value* operand : concat.inputs()) {
      Record* part = current(records_.at(operand));
      if (part == &whole) continue;
      if (part->destroyed_by == nullptr && part->region == concat.parent() &&
          part->value->type.count() == operand->type.count()) {
        part->absorbed_by = &whole;
        unlist(part);
        whole.parts = concatenated(std::move(whole.parts), part->parts);
      } else {
        whole.parts.push_back(part);
      }
    }
    for (const Value* window : windows_of(concat.output())) records_[window]->parts = whole.parts;
  }

  /// Each branch starts from the same records. Afterwards, whatever either destroyed is gone.
  void branch(const Node& node) {
    const std::size_t start = destroyed_.size();
    run(node.region(0));
    std::vector<std::pair<Record*, const Node*>> lost;
    for (; destroyed_.size() > start; destroyed_.pop_back()) {
      Record* record = destroyed_.back();
      lost.emplace_back(record, std::exchange(record->destroyed_by, nullptr));
      list_as_intact(record);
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
    std::map<int, bool> is_handed_over;  // by the buffer of a next value
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const int next = plan_.place(body.results()[i]).buffer;
      const bool changes_buffer = next != plan_.place(parameters[i]).buffer;
      const auto [earlier, is_new] = is_handed_over.emplace(next, changes_buffer);
      if (!is_new && (changes_buffer || earlier->second))
        reject_plan(node, "hands one buffer to two carried values");
      check_carried(node, parameters[i], body.results()[i]);
      destroy_overlapping(node, node.input(i));
      record(parameters[i]);
    }
    const std::size_t start = reads_.size();
    bind(node);
    run(body);
    // The next iteration reads the outer values again.
    for (std::size_t i = start; i < reads_.size(); ++i) {
      const auto [reader, read] = reads_[i];
      if (!body.encloses(*read->region)) require_intact(*reader, read);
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
    if (plan_.growth.contains(parameter) ? !has_spare_room(parameter, next)
                                         : !in_place && !(can_swap(parameter) && can_swap(next))) {
      reject_plan(loop, "does not carry a value to its next iteration");
    }
  }

  const MemoryPlan& plan_;
  Footprints footprints_;
  std::deque<Record> all_records_;
  std::unordered_map<const Value*, Record*> records_;
  /// Parts of a written value that become operands of a Concat where they lie. Each has a record of
  /// its own, since the other operands may overwrite the rest.
  std::unordered_map<const Value*, std::vector<const Value*>> windows_;
  std::vector<Records> intact_;     // by buffer
  std::vector<Record*> destroyed_;  // in order, so that a branch can be undone
  std::vector<std::pair<const Node*, Record*>> reads_;
  std::set<int> read_only_;
  std::set<std::string> unbound_;  // the symbols that have no value at this point
};

}  // namespace

void check_contents(const IrGraph& graph, const MemoryPlan& plan) {
  Replay(graph, plan).run(graph);
}

}  // namespace tenon
