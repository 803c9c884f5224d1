/// Declares the part of Perfetto's trace.proto that optap writes, and a file of its packets.
#pragma once

#include <cstdint>
#include <filesystem>
#include <protozero/pbf_writer.hpp>
#include <string>

#include "formats/base/deflater.hpp"
#include "formats/base/text_output.hpp"

namespace optap::perfetto {

using Message = protozero::pbf_writer;
using Tag = protozero::pbf_tag_type;

namespace packet {
inline constexpr Tag kInTrace = 1, kTimestamp = 8, kSequence = 10, kEvent = 11, kInterned = 12,
                     kFlags = 13, kCompressed = 50, kTrack = 60;
}
namespace event {
inline constexpr Tag kCategoryId = 3, kAnnotation = 4, kType = 9, kNameId = 10, kTrack = 11,
                     kCategory = 22, kName = 23, kCounterValue = 30, kRealCounterValue = 44,
                     kFlow = 47, kFlowEnd = 48;
enum Type : std::uint8_t { begin = 1, end, instant, counter };
}  // namespace event
namespace annotation {
inline constexpr Tag kNameId = 1, kBool = 2, kUnsigned = 3, kInteger = 4, kReal = 5, kText = 6,
                     kName = 10, kTextId = 17;
}
namespace interned {
inline constexpr Tag kCategories = 1, kNames = 2, kAnnotationNames = 3, kAnnotationTexts = 29;
inline constexpr Tag kId = 1, kText = 2;
}  // namespace interned
namespace track {
inline constexpr Tag kUuid = 1, kName = 2, kParent = 5, kCounter = 8, kChildOrdering = 11,
                     kOrder = 12;
inline constexpr Tag kCounterUnit = 3;
inline constexpr std::int32_t kExplicitOrdering = 3;
enum class Unit : std::uint8_t { unspecified, count = 2, bytes };
}  // namespace track

/// Writes the packets of one sequence, compressed in batches. Such files can be put end to end.
class PacketFile {
 public:
  PacketFile(const std::filesystem::path& path, std::uint32_t sequence)
      : out_(path), sequence_(sequence) {}

  /// `fill` adds to the packet's `Message`.
  template <class Fill>
  void add(const Fill& fill) {
    packet_.clear();
    Message message(packet_);
    fill(message);
    finish_packet(message);
  }

  void commit();

 private:
  void finish_packet(Message& message);
  void flush();

  io::TextOutput out_;
  std::uint32_t sequence_;
  bool is_first_ = true;
  std::string packet_;
  std::string batch_;
  io::Deflater deflater_{io::Deflater::Wrapper::zlib};
};

}  // namespace optap::perfetto
