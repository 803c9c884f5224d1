/// Resources are the files that a run keeps beside its records, each once and named by its content.
#pragma once

#include <string>
#include <string_view>

#include "formats/capture/framing.hpp"

namespace optap::capture {

inline constexpr std::string_view kResourceFolder = "resources";
inline constexpr std::string_view kCubinSuffix = ".cubin";
/// A pack is a row of strings, each a generated source or the values of a tensor.
inline constexpr std::string_view kPackSuffix = ".pack";
/// This follows a resource's name on disk.
inline constexpr std::string_view kPackedSuffix = ".zst";

/// Returns the bytes to store.
std::string pack_resource(std::string_view bytes);

/// Throws `CorruptionError` unless the file holds what its name says.
std::string read_resource(const StoredFile& file);

}  // namespace optap::capture
