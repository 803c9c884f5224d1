#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <utility>

#include "formats/base/text_output.hpp"
#include "formats/export/timeline/timeline_sink.hpp"

namespace optap::kineto {

struct Microseconds {
  trace::Time time;
};

io::TextBuffer& operator<<(io::TextBuffer& out, Microseconds value);

/// A timeline as Chrome trace JSON.
class EventFile final : public TimelineSink {
 public:
  EventFile(const trace::Run& run, const std::filesystem::path& path);

  void add(const Span& span) override;
  void add_instant(const Label& label, Track track, trace::Time time,
                   std::string_view args) override;
  void name_process(std::int64_t pid, std::string_view name, std::string_view label,
                    std::int64_t order) override;
  void name_track(Track track, std::string_view name, std::int64_t order) override;
  void commit() override;

 private:
  /// Leaves the event open after its time.
  io::TextBuffer& event(std::string_view opening, std::string_view label, Track track,
                        trace::Time time) {
    return out_ << std::exchange(separator_, ",\n") << opening << label << R"(,"pid":)" << track.pid
                << R"(,"tid":)" << track.tid << R"(,"ts":)" << Microseconds{time + shift_};
  }

  void write_flow(std::string_view opening, const Flow& flow, Track track, trace::Time time);
  void write_metadata(std::string_view name, Track track, std::string_view key,
                      std::string_view value);

  io::TextOutput out_;
  std::string_view separator_ = "\n";
  trace::Time start_{};
  trace::Time shift_{};
};

}  // namespace optap::kineto
