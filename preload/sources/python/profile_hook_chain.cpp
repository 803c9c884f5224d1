#include "preload/sources/python/profile_hook_chain.hpp"

#include <map>
#include <string_view>
#include <utility>

#include "preload/sources/python/call_tracer.hpp"
#include "preload/sources/python/shadow_stack.hpp"

namespace optap::preload::python {
namespace {

/// Between the end of the call that set it and the report of that call's return.
constinit Profiler displaced = nullptr;

int skip_one_return(Object* user, Object* frame, int event, Object* argument) {
  const Profiler theirs = std::exchange(displaced, nullptr);
  ThreadView(api.this_thread()).set_profiler(theirs);
  return event == kBuiltinReturn ? 0 : theirs(user, frame, event, argument);
}

/// Has a profiler written in C count `calls` builtins as entered. It goes by their number alone.
void report_calls_in_progress(Object* thread, std::size_t calls) {
  static FastFunction definition{
      "call_in_progress", [](Object*, Object* const*, std::ptrdiff_t) { return api.nothing(); }};
  static Object* const builtin = api.make_function(&definition, nullptr, nullptr);
  const Reference frame(calls > 0 ? api.frame_of(thread) : nullptr);
  const ThreadView state(thread);
  for (; builtin != nullptr && frame && calls > 0; --calls)
    state.profiler()(state.profiler_user(), frame.get(), kBuiltinCall, builtin);
}

/// A builtin that may set profile hooks.
template <bool IsTorchs>
struct Starter {
  static inline constinit CallableView::Function original = nullptr;

  static Object* call(Object* self, Object* first, Object* second, Object* third) {
    const std::map<std::uint64_t, std::size_t> open = CallStack::open_builtins();
    std::map<Object*, Profiler> before;
    for_each_thread([&](Object* thread) { before[thread] = ThreadView(thread).profiler(); });
    Object* const result = original(self, first, second, third);
    if (result == nullptr) return result;

    for_each_thread([&](Object* thread) {
      const Profiler now = ThreadView(thread).profiler();
      const auto calls = open.find(api.thread_number(thread));
      // If the hook was the job's already, Python would have reported these returns anyway.
      if (now == nullptr || is_our_profiler(now) ||
          (before[thread] != nullptr && !is_our_profiler(before[thread])) || calls == open.end() ||
          calls->second == 0)
        return;
      const bool is_this_thread = thread == api.this_thread();
      if (IsTorchs) report_calls_in_progress(thread, calls->second - (is_this_thread ? 1 : 0));
      if (is_this_thread) displaced = now;
    });
    if (displaced != nullptr) ThreadView(api.this_thread()).set_profiler(skip_one_return);
    return result;
  }

  static void wrap(const CallableView::Builtin& builtin) {
    if (original == nullptr) original = builtin.replace_function(call);
  }
};

}  // namespace

void mind_profilers(const CallableView::Builtin& builtin) {
  const std::string_view name = builtin.name;
  if (name == "setprofile" && builtin.owner == nullptr) Starter<false>::wrap(builtin);
  if (name == "_enable_profiler") Starter<true>::wrap(builtin);
}

}  // namespace optap::preload::python
