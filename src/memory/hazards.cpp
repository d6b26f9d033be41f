#include "memory/hazards.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

/// Refuses a writer that a Loop runs again and again while `content` must stay the same.
Refusal is_read_again(const Content& content, const Node& writer) {
  for (const Region* inner = writer.parent(); !inner->encloses(*content.region);
       inner = inner->surrounding()) {
    if (inner->owner()->op().form != Form::Loop) continue;
    return fmt::format("{} would overwrite a value that the next iteration of {} reads",
                       writer.label(), inner->owner()->label());
  }
  return std::nullopt;
}

}  // namespace

Refusal Hazards::is_read_only(const Value* value, const Node& writer) const {
  const Buffer& buffer = plan_.buffer(value);
  if (buffer.kind == Buffer::Kind::Constant) {
    return fmt::format("{} would overwrite a constant", writer.label());
  }
  if (!buffer.writable) {
    return fmt::format("{} would overwrite the input {}, which is not donated", writer.label(),
                       quote(graph_.inputs[buffer.port].name));
  }
  if (aliases_.may_repeat(value)) {
    return fmt::format("{} would write through a broadcast", writer.label());
  }
  return std::nullopt;
}

Refusal Hazards::order_readers(Content& content, Node& writer, const Node* exempt) {
  for (Node*& listed : content.readers) {
    Node* reader = listed;
    const bool is_removed = reader->op().form == Form::Copy && !plan_.is_kernel(*reader);
    if (reader == exempt || is_removed || precedence_.try_order(reader, &writer)) continue;
    // It is likely to stop the next writer too, so that one asks it first.
    std::swap(listed, content.readers.front());
    if (reader == &writer) {
      return fmt::format("{} reads the source and writes the copy at other positions",
                         writer.label());
    }
    if (reader->op().form == Form::Yield) {
      return fmt::format("the old value is returned, and {} overwrites it", writer.label());
    }
    return fmt::format("{} needs the old value after {} has overwritten it", reader->label(),
                       writer.label());
  }
  return std::nullopt;
}

Refusal Hazards::share(const Node& copy) {
  Content& source = aliases_.content(copy.input());
  Content& result = aliases_.content(copy.output());
  for (Node* writer : result.overwriters) {
    if (Refusal refusal = is_read_only(copy.input(), *writer)) return refusal;
    if (Refusal refusal = is_read_again(source, *writer)) return refusal;
    for (Node* rival : source.overwriters) {
      if (are_exclusive(rival, writer)) continue;
      return fmt::format("{} and {} both write it, and the second keeps the original",
                         writer->label(), rival->label());
    }
    if (Refusal refusal = order_readers(source, *writer, &copy)) return refusal;
  }
  for (Node* writer : source.overwriters) {
    if (Refusal refusal = order_readers(result, *writer, nullptr)) return refusal;
  }
  return std::nullopt;
}

bool Hazards::reads_only_in_place(const Node& writer, const Relocation& moved) const {
  for (const Value* result : writer.outputs()) {
    const Place written = moved.place(plan_, result);
    for (std::size_t i = 0; i < writer.inputs().size(); ++i) {
      const Place read = moved.place(plan_, writer.input(i));
      const bool may_share = writer.op().form == Form::Copy || may_overwrite(writer, i);
      if (read.buffer == written.buffer && (read != written || !may_share)) return false;
    }
  }
  return true;
}

Refusal Hazards::overwrite(const std::vector<const Value*>& victims, Node& writer,
                           const Relocation& moved) {
  const Node* exempt = reads_only_in_place(writer, moved) ? &writer : nullptr;
  for (const Value* victim : victims) {
    Content& content = aliases_.content(victim);
    if (Refusal refusal = is_read_again(content, writer)) return refusal;
    if (Refusal refusal = order_readers(content, writer, exempt)) return refusal;
    for (Node* earlier : content.overwriters) {
      // Any other overwriter fills another part of the same result as `writer`.
      const bool works_in_place =
          earlier->op().form == Form::Update || earlier->op().form == Form::Loop;
      if (works_in_place && !precedence_.try_order(earlier, &writer)) {
        return fmt::format("{} and {} both write the buffer", writer.label(), earlier->label());
      }
    }
  }
  return std::nullopt;
}

}  // namespace tenon
