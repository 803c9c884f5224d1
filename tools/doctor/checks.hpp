/// Each check of `optap doctor` adds its lines, and the remedy for any problem, to a page.
#pragma once

#include <filesystem>
#include <string>

#include "tools/terminal/text_page.hpp"

namespace optap::tools {

void describe_machine(TextPage& page, const std::filesystem::path& preload);

/// The job was traced with Python and native stacks. `program` is the first word of its command.
void describe_smoke_test(TextPage& page, const std::filesystem::path& capture,
                         const std::string& program);

}  // namespace optap::tools
