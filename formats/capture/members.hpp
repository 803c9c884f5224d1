/// The bytes of a variant whose kinds list their `members`: its position, then each member.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "formats/capture/bytes.hpp"
#include "formats/trace/values.hpp"
#include "formats/wire/notes.hpp"

namespace optap::capture {

template <class Variant>
void write_members(const Variant& value, ByteWriter& out) {
  out.varint(value.index());
  wire::for_each_member(value,
                        trace::Overloaded{[&](std::uint64_t number) { out.varint(number); },
                                          [&](const std::string& text) { out.string(text); }});
}

template <class Variant, std::size_t First = 0>
Variant read_members(std::uint64_t position, ByteReader& in) {
  if constexpr (First == std::variant_size_v<Variant>) {
    throw Damage("a record is of no known kind");
  } else {
    if (position != First) return read_members<Variant, First + 1>(position, in);
    Variant value(std::in_place_index<First>);
    wire::for_each_member(value,
                          trace::Overloaded{[&](std::uint64_t& number) { number = in.varint(); },
                                            [&](std::string& text) { text = in.string(); }});
    return value;
  }
}

}  // namespace optap::capture
