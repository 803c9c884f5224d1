#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "formats/export/timeline/timeline_sink.hpp"

namespace optap::kineto {

/// Writes the Chrome trace JSON of torch.profiler into `folder`, with all processes in one file.
std::unique_ptr<trace::EventSink> make_writer(const trace::Run& run,
                                              const std::filesystem::path& folder, bool gzip);

/// Puts the same spans, with the same args, on any timeline.
std::unique_ptr<trace::EventSink> draw_on(std::unique_ptr<TimelineSink> timeline);

/// The files that an earlier export has left in `folder`, gzipped or not.
std::vector<std::filesystem::path> existing_files(const std::filesystem::path& folder,
                                                  std::uint32_t rank);

}  // namespace optap::kineto
