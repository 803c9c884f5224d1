/// Bytes too many for a ring, such as a cubin, cross to the collector in a sealed, nameless file.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "formats/wire/replay.hpp"
#include "formats/wire/unique_fd.hpp"

namespace optap::wire {

inline constexpr std::size_t kMaxMemfdBytes = std::size_t{256} << 20;

std::string hexadecimal(std::string_view bytes);

/// 32 hexadecimal digits that name these bytes and no others.
std::string content_name(std::string_view bytes);

/// The same as two numbers.
ContentId content_id(std::string_view bytes);

/// A nameless file of `bytes` zeros. On failure it is empty and errno says why.
UniqueFd create_memory_file(const char* name, std::size_t bytes);

/// Likewise, with its size sealed.
UniqueFd create_sealed_file(const char* name, std::size_t bytes);

/// Absent for a file whose size could still change.
std::optional<std::size_t> sealed_size(const UniqueFd& file);

/// On failure it is empty and errno says why.
UniqueFd pack(std::string_view bytes);

/// Absent for anything but a sealed file of at most `kMaxMemfdBytes`.
std::optional<std::string> unpack(const UniqueFd& file);

}  // namespace optap::wire
