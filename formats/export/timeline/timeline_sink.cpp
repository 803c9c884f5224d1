#include "formats/export/timeline/timeline_sink.hpp"

#include <fmt/format.h>

#include <utility>

#include "formats/base/escape.hpp"

namespace optap::kineto {

Label::Label(std::string_view kind, std::string text)
    : category(kind),
      name(std::move(text)),
      json(fmt::format(R"("cat":"{}","name":{})", category, text::json_string(name))) {}

void TimelineSink::name_thread(Track track, const trace::Thread& thread, std::string_view suffix) {
  name_track(track, fmt::format("thread {} ({}){}", thread.tid, thread.name, suffix), thread.tid);
}

}  // namespace optap::kineto
