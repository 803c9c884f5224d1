#pragma once

#include "formats/base/json_writer.hpp"
#include "tools/analysis/failure.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::tools {

void add_failure(TextPage& page, const Failure& failure);
text::Json failure_json(const Failure& failure);

}  // namespace optap::tools
