#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "formats/trace/event_sink.hpp"

namespace optap::et {

/// Writes PyTorch execution trace JSON into `folder`, a file for each process.
std::unique_ptr<trace::EventSink> make_writer(const trace::Run& run,
                                              const std::filesystem::path& folder, bool gzip);

/// The files that an earlier export has left in `folder`, gzipped or not.
std::vector<std::filesystem::path> existing_files(const std::filesystem::path& folder,
                                                  std::uint32_t rank);

}  // namespace optap::et
