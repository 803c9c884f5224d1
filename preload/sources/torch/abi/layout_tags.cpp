#include <algorithm>

#include "preload/sources/torch/abi/layout.hpp"

namespace optap::preload {
namespace {

using wire::ValueKind;

constexpr std::uint16_t plain(ValueKind kind) {
  return static_cast<std::uint16_t>(wire::value_head(kind));
}

/// These are in the order of torch's tags.
constexpr std::uint16_t kHeads[] = {
    plain(ValueKind::none),
    plain(ValueKind::tensor),
    opaque("Storage"),
    plain(ValueKind::real),
    plain(ValueKind::complex),
    plain(ValueKind::small_int),
    plain(ValueKind::unsigned_int),
    opaque("SymInt"),
    opaque("SymFloat"),
    opaque("SymBool"),
    plain(ValueKind::boolean),
    plain(ValueKind::tuple),
    plain(ValueKind::string),
    opaque("Blob"),
    plain(ValueKind::list),
    opaque("GenericDict"),
    opaque("Future"),
    opaque("Await"),
    plain(ValueKind::device),
    opaque("Stream"),
    opaque("Object"),
    opaque("PyObject"),
    opaque("Uninitialized"),
    opaque("Capsule"),
    opaque("RRef"),
    opaque("Quantizer"),
    opaque("Generator"),
    opaque("Enum"),
};

}  // namespace

TagTable make_tag_table(TagLayout layout) {
  TagTable table{};
  table.fill(opaque("Unknown"));
  std::ranges::copy_if(kHeads, table.begin(), [&](std::uint16_t head) {
    return layout.has_unsigned || head != plain(ValueKind::unsigned_int);
  });
  return table;
}

}  // namespace optap::preload
