/// Each rank is written by itself, as a part that is a whole trace. Parts end to end are one too.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace optap::perfetto {

std::filesystem::path part_in(const std::filesystem::path& folder, std::uint32_t rank);
std::filesystem::path whole_in(const std::filesystem::path& folder);

/// A part that has not been joined.
std::vector<std::filesystem::path> existing_files(const std::filesystem::path& folder,
                                                  std::uint32_t rank);

/// Replaces the parts of those ranks that have one with the whole.
void join(const std::filesystem::path& folder, std::span<const std::uint32_t> ranks);

/// For when several processes write the parts. Each calls this after its own, and the first to find
/// them all joins them. Files from before `job_start`, which counts from 1970, are another job's.
void join_if_complete(const std::filesystem::path& folder, std::uint32_t world_size,
                      std::chrono::nanoseconds job_start);

}  // namespace optap::perfetto
