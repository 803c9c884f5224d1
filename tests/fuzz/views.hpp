#pragma once

#include <filesystem>

namespace optap::fuzz {

enum class Author : bool { anyone, optap };

/// Exports an input in every format into `scratch`, summarises it and reports on it. What opens
/// must give all of these, as valid JSON or as text that is safe on a terminal. A capture that
/// `optap` itself wrote, as for an import, must read without damage.
void view_in_every_way(const std::filesystem::path& input, const std::filesystem::path& scratch,
                       Author author);

}  // namespace optap::fuzz
