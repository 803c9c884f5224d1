#include "formats/export/chakra/node.hpp"

#include <cstring>
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

namespace optap::chakra {

void PendingNode::reset(const NodeHead& head) {
  NodeHead::operator=(head);
  reads.clear();
  writes.clear();
  fields.clear();
}

void PendingNode::store(std::string& bytes) const {
  bytes.assign(reinterpret_cast<const char*>(static_cast<const NodeHead*>(this)), sizeof(NodeHead));
  for (const auto* const ids : {&reads, &writes}) {
    protozero::add_varint_to_buffer(&bytes, ids->size());
    for (const std::uint64_t id : *ids) protozero::add_varint_to_buffer(&bytes, id);
  }
  bytes += fields;
}

void PendingNode::load(std::string_view bytes) {
  NodeHead head;
  std::memcpy(&head, bytes.data(), sizeof head);
  reset(head);
  const char* next = bytes.data() + sizeof head;
  const char* const last = bytes.data() + bytes.size();
  for (auto* const ids : {&reads, &writes}) {
    ids->resize(protozero::decode_varint(&next, last));
    for (std::uint64_t& one : *ids) one = protozero::decode_varint(&next, last);
  }
  fields.assign(next, last);
}

}  // namespace optap::chakra
