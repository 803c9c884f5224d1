#include "formats/import/python_stacks.hpp"

namespace optap::imports {
namespace {

constexpr std::size_t kMaxKnownStacks = 1 << 16;

}  // namespace

trace::Stack PythonStacks::enter(const trace::Stack& outer, const Function& function,
                                 std::uint32_t line) {
  const std::uint32_t depth = trace::depth_of(outer) + 1;
  if (depth > wire::kMaxStackDepth) return outer;
  if (known_.size() == kMaxKnownStacks) known_.clear();
  Known& known = known_[{outer.get(), function.get(), line}];
  if (known.stack) return known.stack;

  trace::FrameContent content = *function;
  content.line = line != 0 ? line : content.first_line;
  if (depth == wire::kMaxStackDepth) {
    content = {{.kind = trace::FrameKind::cut}};
  } else if (content.module != 0) {
    content.module = number_of_module(outer, content.function);
  }
  known = {function, std::make_shared<trace::Frame>(outer, std::move(content))};
  return known.stack;
}

// Torch calls a module "Class_N", and does not tell its path in the model.
std::uint32_t PythonStacks::number_of_module(const trace::Stack& outer, const std::string& name) {
  const auto [position, is_new] = modules_.try_emplace(name, modules_.size() + 1);
  if (!is_new) return position->second;
  wire::ModuleName record{.module = position->second, .model = name};
  for (const trace::Frame* frame = outer.get(); frame != nullptr; frame = frame->outer.get()) {
    if (frame->module != 0) std::tie(record.model, record.path) = std::tie(frame->function, name);
  }
  on_module_(record);
  return position->second;
}

}  // namespace optap::imports
