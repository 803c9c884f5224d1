/// Declares the part of Perfetto's trace.proto that optap writes, and a file of its packets.
#pragma once

#include <cstdint>
#include <filesystem>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <utility>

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
    message.add_uint32(packet::kSequence, sequence_);
    message.add_uint32(packet::kFlags, std::exchange(flags_, kNeedsState));
    Message(batch_).add_message(packet::kInTrace, packet_);
    if (batch_.size() >= kBatchBytes) flush();
  }

  void commit() {
    if (!batch_.empty()) flush();
    out_.commit();
  }

 private:
  static constexpr std::size_t kBatchBytes = 256 << 10;
  /// This is Perfetto's limit for a compressed packet, less its own fields.
  static constexpr std::size_t kMaxCompressedBytes = 500'000;
  static constexpr std::uint32_t kStateCleared = 1, kNeedsState = 2;

  void flush() {
    const std::string_view compressed = deflater_.finish(batch_);
    if (compressed.size() <= kMaxCompressedBytes) {
      packet_.clear();
      Message(packet_).add_bytes(packet::kCompressed, compressed.data(), compressed.size());
      batch_.clear();
      Message(batch_).add_message(packet::kInTrace, packet_);
    }
    out_ << batch_;
    batch_.clear();
  }

  io::TextOutput out_;
  std::uint32_t sequence_;
  std::uint32_t flags_ = kStateCleared;
  std::string packet_;
  std::string batch_;
  io::Deflater deflater_{io::Deflater::Wrapper::zlib};
};

}  // namespace optap::perfetto
