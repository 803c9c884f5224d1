/// A collector on another node takes requests, and gives replies, as files in its run's folder.
///
///   RUN.HOST/requests/ID.request    made by whoever asks, who removes it to end the window early
///   RUN.HOST/requests/ID.replies    replaced by the collector as they come
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>

namespace optap::control {

/// Only the job's owner may enter it.
inline constexpr std::string_view kMailbox = "requests";
inline constexpr std::string_view kRequestSuffix = ".request";
inline constexpr std::string_view kRepliesSuffix = ".replies";

/// A collector touches its mailbox this often, so that a dead one need not be waited for.
inline constexpr std::chrono::seconds kMailboxHeartbeat{5};

/// Writes the file so that the other side sees all of `bytes` or none. It throws on failure.
void post(const std::filesystem::path& file, std::string_view bytes);

}  // namespace optap::control
