#pragma once

#include <string>
#include <vector>

#include "tests/fakes/cuda/driver/calls.hpp"

// NOLINTBEGIN(readability-identifier-naming)
struct CUmod_st {
  std::vector<char> image;
  std::once_flag announced;
};

struct CUfunc_st {
  std::string name;
  std::uint32_t registers, static_shared, local;
  CUmodule module;
};
// NOLINTEND(readability-identifier-naming)

namespace standin {

/// Takes any bytes for a cubin.
CUmodule load_module(std::span<const char> image);

}  // namespace standin
