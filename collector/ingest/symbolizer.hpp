#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "formats/trace/stacks.hpp"

namespace optap::collector {

/// Names native frames while their files are at hand, so that the capture needs none of them.
class Symbolizer {
 public:
  Symbolizer();
  Symbolizer(const Symbolizer&) = delete;
  Symbolizer& operator=(const Symbolizer&) = delete;
  ~Symbolizer();

  /// Fills in function, file and line, as far as the frame's object knows them. An object that is
  /// gone, or is not the build that the job loaded, knows none.
  void name(trace::FrameContent& frame);

 private:
  class Object;

  std::map<std::pair<std::string, std::string>, std::unique_ptr<Object>> objects_;
};

}  // namespace optap::collector
