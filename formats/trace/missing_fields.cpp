#include "formats/trace/missing_fields.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

namespace optap::trace {
namespace {

void add(std::string& text, std::string_view path, std::string_view what) {
  text += fmt::format("{}{}: {}", text.empty() ? "" : "; ", path, what);
}

std::string absent_fields(const Tensor& tensor) {
  std::vector<std::string_view> fields;
  if (!tensor.sizes) fields.emplace_back("sizes");
  if (!tensor.strides) fields.emplace_back("strides");
  if (!tensor.has_storage) fields.emplace_back("storage");
  if (!tensor.device) fields.emplace_back("device");
  return fmt::format("{}", fmt::join(fields, ", "));
}

template <class Path>
void describe(const Value& value, const Path& path, std::string& text);

void describe_sequence(const Sequence& sequence, const std::string& path, std::string& text) {
  for (std::size_t index = 0; index < sequence.elements.size(); ++index) {
    describe(sequence.elements[index], [&] { return fmt::format("{}[{}]", path, index); }, text);
  }
  if (sequence.cut != 0) add(text, path, fmt::format("the last {} elements", sequence.cut));
}

// `path` is a function, since few values need theirs spelt out.
template <class Path>
void describe(const Value& value, const Path& path, std::string& text) {
  if (const auto* tensor = std::get_if<Tensor>(&value.is)) {
    const std::string fields = absent_fields(*tensor);
    if (!fields.empty()) add(text, path(), fields);
  } else if (const auto* string = std::get_if<Text>(&value.is)) {
    if (string->cut != 0) add(text, path(), fmt::format("the last {} bytes", string->cut));
  } else if (const auto* sequence = std::get_if<Sequence>(&value.is)) {
    describe_sequence(*sequence, path(), text);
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
