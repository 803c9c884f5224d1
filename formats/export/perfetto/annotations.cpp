#include "formats/export/perfetto/annotations.hpp"

#include "formats/base/escape.hpp"

namespace optap::perfetto {

void InternedStrings::add_to(Message& out, std::string_view bytes) {
  // A job may never repeat a name or an argument.
  constexpr std::size_t kMaxTableBytes = 8 << 20;
  constexpr std::size_t kEntryBytes = 128;
  if (const auto known = ids_.find(bytes); known != ids_.end())
    return out.add_uint64(by_id_, known->second);
  if (bytes_ + bytes.size() > kMaxTableBytes)
    return out.add_string(in_full_, text::valid_utf8(bytes));

  const std::uint64_t id = ids_.size() + 1;
  ids_.emplace(bytes, id);
  bytes_ += bytes.size() + kEntryBytes;
  file_.add([&](Message& message) {
    Message data(message, packet::kInterned);
    Message entry(data, list_);
    entry.add_uint64(interned::kId, id);
    entry.add_string(interned::kText, text::valid_utf8(bytes));
  });
  out.add_uint64(by_id_, id);
}

Message Annotations::open(std::string_view name) {
  Message annotation(event_, event::kAnnotation);
  names_.add_to(annotation, name);
  return annotation;
}

void Annotations::add_string(std::string_view name, std::string_view value) {
  Message annotation = open(name);
  values_.add_to(annotation, value);
}

void Annotations::add_list(std::string_view name, const exports::ValueTemplate& list,
                           const trace::Operands& operands) {
  list.write(list_, operands);
  add_string(name, list_.take());
}

std::string_view Annotations::take() {
  taken_.swap(fields_);
  fields_.clear();
  return taken_;
}

}  // namespace optap::perfetto
