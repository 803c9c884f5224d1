/// A blob too large for a ring, such as a cubin, goes to the collector in a sealed, nameless file.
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

/// Returns 32 hexadecimal digits that name these bytes and no others.
std::string content_name(std::string_view bytes);

/// Returns the same as two numbers.
ContentId content_id(std::string_view bytes);

/// Makes a nameless file of `bytes` zeros. On failure it is empty and errno says why.
UniqueFd create_memory_file(const char* name, std::size_t bytes);

/// Does the same, and seals the file's size.
UniqueFd create_sealed_file(const char* name, std::size_t bytes);

/// Returns nothing for a file whose size could still change.
std::optional<std::size_t> sealed_size(const UniqueFd& file);

/// On failure it is empty and errno says why.
UniqueFd pack(std::string_view bytes);

/// Returns nothing for anything but a sealed file of at most `kMaxMemfdBytes`.
std::optional<std::string> unpack(const UniqueFd& file);

}  // namespace optap::wire
