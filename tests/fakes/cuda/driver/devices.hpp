#pragma once

#include <map>
#include <string>

#include "tests/fakes/cuda/driver/calls.hpp"

namespace standin {

/// A device is an H100, unless a job describes another before cuInit.
struct Device {
  Device();

  std::string name = "NVIDIA H100 80GB HBM3";
  std::size_t memory = 85'017'624'576;
  std::map<int, int> attributes;
};

constexpr int kMaxDevices = 16;
Device& device_at(int ordinal);

}  // namespace standin
