/// MLCommons' et_def.proto, as far as it is written here.
#pragma once

#include <cstdint>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>

#include "formats/trace/events.hpp"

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

/// Text must be valid UTF-8 here and below, or readers refuse the whole message.
inline void add_name_and_type(std::string& node, const std::string& name, NodeType type) {
  protozero::pbf_writer message(node);
  message.add_string(field::kName, name);
  message.add_enum(field::kType, static_cast<std::int32_t>(type));
}

/// Appends attributes to a message. Readers look for each under one type only, and tell a zero
/// from one that is absent.
class Attributes {
 public:
  explicit Attributes(std::string& message, protozero::pbf_tag_type tag = field::kNodeAttribute)
      : message_(message), tag_(tag) {}

  void add_int32(std::string_view name, std::int32_t value) { open(name).add_int32(7, value); }
  void add_int64(std::string_view name, std::int64_t value) { open(name).add_int64(9, value); }
  void add_uint64(std::string_view name, std::uint64_t value) { open(name).add_uint64(13, value); }
  void add_bool(std::string_view name, bool value) { open(name).add_bool(27, value); }
  void add_string(std::string_view name, std::string_view value) {
    open(name).add_string(29, value.data(), value.size());
  }

  void add_marks(const trace::Op& op) {
    if (op.inferred) add_bool("inferred", true);
    if (op.unfinished) add_bool("unfinished", true);
    if (op.straddles != trace::Straddles::none)
      add_string("straddles", trace::name_of(op.straddles));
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
