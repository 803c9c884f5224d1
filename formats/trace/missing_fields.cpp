#include "formats/trace/missing_fields.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

namespace optap::trace {
namespace {

void add(std::string& text, std::string_view place, std::string_view what) {
  text += fmt::format("{}{}: {}", text.empty() ? "" : "; ", place, what);
}

std::string absent_fields(const Tensor& tensor) {
  std::vector<std::string_view> fields;
  if (!tensor.sizes) fields.emplace_back("sizes");
  if (!tensor.strides) fields.emplace_back("strides");
  if (!tensor.has_storage) fields.emplace_back("storage");
  if (!tensor.device) fields.emplace_back("device");
  return fmt::format("{}", fmt::join(fields, ", "));
}

template <class Place>
void describe(const Value& value, const Place& place, std::string& text);

void describe_sequence(const Sequence& sequence, const std::string& place, std::string& text) {
  for (std::size_t index = 0; index < sequence.elements.size(); ++index) {
    describe(sequence.elements[index], [&] { return fmt::format("{}[{}]", place, index); }, text);
  }
  if (sequence.cut != 0) add(text, place, fmt::format("the last {} elements", sequence.cut));
}

// `path` is a function, since few values need theirs spelt out.
template <class Place>
void describe(const Value& value, const Place& place, std::string& text) {
  if (const auto* tensor = std::get_if<Tensor>(&value.is)) {
    const std::string fields = absent_fields(*tensor);
    if (!fields.empty()) add(text, place(), fields);
  } else if (const auto* string = std::get_if<Text>(&value.is)) {
    if (string->cut != 0) add(text, place(), fmt::format("the last {} bytes", string->cut));
  } else if (const auto* sequence = std::get_if<Sequence>(&value.is)) {
    describe_sequence(*sequence, place(), text);
  }
}

}  // namespace

std::string describe_absent(const Signature& signature, std::string_view role) {
  std::string text;
  if (signature.coverage() == Coverage::lost) add(text, fmt::format("{}s", role), "lost");
  if (signature.coverage() == Coverage::missing) add(text, fmt::format("{}s", role), "none seen");
  for (std::size_t index = 0; index < signature.values().size(); ++index) {
    describe(signature.values()[index], [&] { return fmt::format("{} {}", role, index); }, text);
  }
  return text;
}

}  // namespace optap::trace
