/// Declares the part of MLCommons' et_def.proto that optap writes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>

#include "formats/export/arg_sink.hpp"

namespace optap::chakra {

namespace field {
inline constexpr protozero::pbf_tag_type kMetadataAttribute = 2;
inline constexpr protozero::pbf_tag_type kId = 1, kName = 2, kType = 3, kControlDependencies = 4,
                                         kDataDependencies = 5, kStart = 6, kDuration = 7,
                                         kInputs = 8, kOutputs = 9, kNodeAttribute = 10;
inline constexpr protozero::pbf_tag_type kValues = 1, kShapes = 2, kTypes = 3;
}  // namespace field

enum class NodeType : std::uint8_t { metadata = 1, compute = 4, send, receive, collective };

enum class CommType : std::uint8_t {
  all_reduce,
  reduce,
  all_gather,
  gather,
  scatter,
  broadcast,
  all_to_all,
  reduce_scatter,
  barrier = 9,
};

/// Readers refuse a whole message for a string that is not valid UTF-8.
inline void add_name_and_type(std::string& node, std::string_view name, NodeType type) {
  protozero::pbf_writer message(node);
  message.add_string(field::kName, text::valid_utf8(name));
  message.add_enum(field::kType, static_cast<std::int32_t>(type));
}

/// Appends attributes to a message. Readers look for each under one type only, and tell a zero
/// from one that is absent.
class Attributes : public exports::ArgSink<Attributes> {
 public:
  explicit Attributes(std::string& message, protozero::pbf_tag_type tag = field::kNodeAttribute)
      : message_(message), tag_(tag) {}

  static std::string safe_name(std::string_view name) { return text::valid_utf8(name); }

  void add_double(std::string_view name, double value) { open(name).add_double(3, value); }
  void add_int32(std::string_view name, std::int32_t value) { open(name).add_int32(7, value); }
  void add_int64(std::string_view name, std::int64_t value) { open(name).add_int64(9, value); }
  void add_uint64(std::string_view name, std::uint64_t value) { open(name).add_uint64(13, value); }
  void add_bool(std::string_view name, bool value) { open(name).add_bool(27, value); }
  void add_string(std::string_view name, std::string_view value) {
    if (std::ranges::all_of(value, [](unsigned char byte) { return byte < 0x80; }))
      return open(name).add_string(29, value.data(), value.size());
    open(name).add_string(29, text::valid_utf8(value));
  }

 private:
  protozero::pbf_writer open(std::string_view name) {
    protozero::pbf_writer attribute(message_, tag_);
    attribute.add_string(1, name.data(), name.size());
    return attribute;
  }

  protozero::pbf_writer message_;
  protozero::pbf_tag_type tag_;
};

}  // namespace optap::chakra
