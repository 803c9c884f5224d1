/// scripts/embed_page.py joins the files of page/ into these two texts at build time.
#pragma once

#include <string_view>

namespace optap::report {

extern const std::string_view kPageBeforeData;
extern const std::string_view kPageAfterData;

}  // namespace optap::report
