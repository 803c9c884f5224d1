#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "formats/trace/stacks.hpp"

namespace optap::imports {

/// Builds the stacks of one process from the Python calls that torch.profiler has timed.
class PythonStacks {
 public:
  using Function = std::shared_ptr<const trace::FrameContent>;
  using OnModule = std::function<void(const wire::ModuleName&)>;

  explicit PythonStacks(OnModule on_module) : on_module_(std::move(on_module)) {}

  /// Returns the stack of `function` inside `outer`, at `line` or else at its first line.
  trace::Stack enter(const trace::Stack& outer, const Function& function, std::uint32_t line);

 private:
  struct Known {
    Function function;  ///< It is held, so that no other gets its address.
    trace::Stack stack;
  };

  std::uint32_t number_of_module(const trace::Stack& outer, const std::string& name);

  OnModule on_module_;
  std::map<std::tuple<const void*, const void*, std::uint32_t>, Known> known_;
  std::map<std::string, std::uint32_t> modules_;
};

}  // namespace optap::imports
