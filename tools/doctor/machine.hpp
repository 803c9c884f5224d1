/// What `doctor` can tell before it has tried a job.
#pragma once

#include <filesystem>

#include "tools/terminal/text_page.hpp"

namespace optap::tools {

void describe_machine(TextPage& page, const std::filesystem::path& preload);

}  // namespace optap::tools
