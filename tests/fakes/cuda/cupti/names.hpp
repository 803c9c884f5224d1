// The real library's names are those of the enumerators in its headers, so they are read there.
#pragma once

#include <cstdint>

namespace standin {

/// Null where there is none.
const char* callback_name(std::uint32_t domain, std::uint32_t cbid);
const char* result_name(std::uint32_t result);

}  // namespace standin
