/// What `doctor` learns from the capture of the job that it has tried.
#pragma once

#include <filesystem>
#include <string>

#include "tools/terminal/text_page.hpp"

namespace optap::tools {

/// The job was traced with Python and native stacks. `program` is the first word of its command.
void describe_smoke_test(TextPage& page, const std::filesystem::path& capture,
                         const std::string& program);

}  // namespace optap::tools
