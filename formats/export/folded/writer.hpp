#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "formats/trace/event_sink.hpp"

namespace optap::folded {

/// Writes the self time of ops by stack, as flame graph tools read it, with all processes in one
/// file.
std::unique_ptr<trace::EventSink> make_writer(const trace::Run& run,
                                              const std::filesystem::path& folder);

/// The files that an earlier export has left in `folder`.
std::vector<std::filesystem::path> existing_files(const std::filesystem::path& folder,
                                                  std::uint32_t rank);

}  // namespace optap::folded
