/// The files of page/ as one HTML text, which scripts/embed_page.py makes at build time.
#pragma once

#include <string_view>

namespace optap::report {

extern const std::string_view kPageBeforeData;
extern const std::string_view kPageAfterData;

}  // namespace optap::report
