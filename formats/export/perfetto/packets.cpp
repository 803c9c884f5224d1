#include "formats/export/perfetto/packets.hpp"

#include <utility>

namespace optap::perfetto {
namespace {

constexpr std::size_t kBatchBytes = 256 << 10;
/// This is perfetto's limit for a compressed packet, less its own fields.
constexpr std::size_t kMaxCompressedBytes = 500'000;

constexpr std::uint32_t kStateCleared = 1, kNeedsState = 2;

}  // namespace

void PacketFile::finish_packet(Message& message) {
  message.add_uint32(packet::kSequence, sequence_);
  message.add_uint32(packet::kFlags, std::exchange(is_first_, false) ? kStateCleared : kNeedsState);
  Message(batch_).add_message(packet::kInTrace, packet_);
  if (batch_.size() >= kBatchBytes) flush();
}

void PacketFile::flush() {
  if (batch_.empty()) return;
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

void PacketFile::commit() {
  flush();
  out_.commit();
}

}  // namespace optap::perfetto
