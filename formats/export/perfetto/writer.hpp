#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "formats/trace/event_sink.hpp"

namespace optap::perfetto {

/// Writes a rank's part of Perfetto's own format into `folder`; see parts.hpp. That happens after
/// the last event. `pulse` is called now and then meanwhile, and may throw.
std::unique_ptr<trace::EventSink> make_writer(const trace::Run& run,
                                              const std::filesystem::path& folder,
                                              const std::function<void()>& pulse);

}  // namespace optap::perfetto
