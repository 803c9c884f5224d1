#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "formats/trace/event_sink.hpp"

namespace optap::chakra {

/// The file is written after the last event. This is called now and then meanwhile, and may throw.
using ProgressCallback = std::function<void()>;

/// Writes the main process of a rank into `folder`, as a graph in MLCommons' Chakra format.
std::unique_ptr<trace::EventSink> make_writer(const trace::Run& run,
                                              const std::filesystem::path& folder,
                                              const ProgressCallback& pulse);

/// The files that an earlier export of that rank has left in `folder`.
std::vector<std::filesystem::path> existing_files(const std::filesystem::path& folder,
                                                  std::uint32_t rank);

}  // namespace optap::chakra
