#include "preload/sources/python/call_tracer.hpp"

#include <map>
#include <string_view>
#include <utility>

#include "preload/sources/python/pending_calls.hpp"
#include "preload/sources/python/shadow_stack.hpp"

namespace optap::preload::python {
namespace {

/// It is set between the end of the call that set a hook and the report of that call's return.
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

/// Wraps a builtin that may set profile hooks.
template <bool IsTorchs>
struct Starter {
  static inline constinit CallableView::Function original = nullptr;

  static Object* call(Object* self, Object* first, Object* second, Object* third) {
    const std::map<std::uint64_t, std::size_t> open = ShadowStack::open_builtins();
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

using CallThreads = SourceThreads<ShadowStack>;

// From 3.12, sys.monitoring serves several tools at once.

template <void (ShadowStack::*Method)()>
Object* on_frame(Object* /*self*/, Object* const* /*arguments*/, std::ptrdiff_t /*count*/) {
  if (ShadowStack* const calls = CallThreads::get()) (calls->*Method)();
  return api.nothing();
}

template <void (ShadowStack::*Method)(const Object*)>
Object* on_callable(Object* /*self*/, Object* const* arguments, std::ptrdiff_t count) {
  ShadowStack* const calls = CallThreads::get();
  if (calls != nullptr && count > 2) (calls->*Method)(arguments[2]);
  return api.nothing();
}

constinit FastFunction entering{"optap_enter", on_frame<&ShadowStack::enter>};
constinit FastFunction leaving{"optap_leave", on_frame<&ShadowStack::leave>};
constinit FastFunction calling{"optap_call", on_callable<&ShadowStack::enter_builtin>};
constinit FastFunction returning{"optap_return", on_callable<&ShadowStack::leave_builtin>};

constexpr std::pair<const char*, FastFunction*> kEvents[] = {
    {"PY_START", &entering}, {"PY_RESUME", &entering}, {"PY_THROW", &entering},
    {"PY_RETURN", &leaving}, {"PY_YIELD", &leaving},   {"PY_UNWIND", &leaving},
    {"CALL", &calling},      {"C_RETURN", &returning}, {"C_RAISE", &returning}};

// The GIL guards all of the state in this file.
constinit bool is_on = false;
constinit int our_tool = 0;

bool set_events(Object* monitoring, int tool, std::uintptr_t events) {
  return static_cast<bool>(
      Reference(api.call_method(monitoring, "set_events", "ii", tool, static_cast<int>(events))));
}

bool monitor_as(Object* monitoring, int tool) {
  if (!Reference(api.call_method(monitoring, "use_tool_id", "is", tool, "optap"))) return false;
  our_tool = tool;
  const Reference events(api.attribute(monitoring, "events"));
  std::uintptr_t all = 0;
  for (const auto& [name, definition] : kEvents) {
    const Reference event(events ? api.attribute(events.get(), name) : nullptr);
    const Reference function(event ? api.make_function(definition, nullptr, nullptr) : nullptr);
    if (!function || !Reference(api.call_method(monitoring, "register_callback", "iOO", tool,
                                                event.get(), function.get())))
      return false;
    all |= reinterpret_cast<std::uintptr_t>(api.unwrap_address(event.get()));
  }
  return set_events(monitoring, tool, all);
}

bool start_monitoring() {
  Object* const monitoring = api.from_sys("monitoring");
  // The others are set aside for debuggers, coverage, profilers and optimisers.
  for (const int tool : {4, 3}) {
    if (monitoring != nullptr && monitor_as(monitoring, tool)) return true;
    api.clear_error();
  }
  return false;
}

void stop_monitoring() {
  Object* const monitoring = api.from_sys("monitoring");
  const int tool = std::exchange(our_tool, 0);
  if (monitoring != nullptr && tool != 0 && set_events(monitoring, tool, 0))
    const Reference freed(api.call_method(monitoring, "free_tool_id", "i", tool));
}

// Before that a thread has one profile hook, which is ours only while the job has no use for it.

constinit std::uint64_t newest_thread = 0;
constinit bool is_taking_hooks = false;
constinit bool has_audit_hook = false;
constinit bool has_reported_loss = false;

int on_profile_event(Object* /*user*/, Object* /*frame*/, int event, Object* argument) {
  // A new thread has its state before it can run, and its parent comes here first.
  if (api.thread_number(api.first_thread(api.interpreter())) > newest_thread) follow_threads();
  ShadowStack* const calls = CallThreads::get();
  if (calls == nullptr) return 0;
  if (event == kCall) calls->enter();
  if (event == kReturn) calls->leave();
  if (event == kBuiltinCall) calls->enter_builtin(argument);
  if (event == kBuiltinRaise || event == kBuiltinReturn) calls->leave_builtin(argument);
  return 0;
}

int on_setprofile(const char* event, Object* /*arguments*/, void* /*user*/) {
  if (!is_on || std::string_view(event) != "sys.setprofile" || is_taking_hooks) return 0;
  if (ShadowStack* const calls = CallThreads::get()) calls->lose_track();
  if (!std::exchange(has_reported_loss, true)) {
    emit_metadata(
        wire::StackDiagnostic{"the job set a profile hook of its own, so Python calls are missing "
                              "while it held that; from Python 3.12 on they are not"});
  }
  request(PendingCall::follow_threads);
  return 0;
}

void give_hooks_back() {
  for_each_thread([](Object* thread) {
    if (is_our_profiler(ThreadView(thread).profiler())) api.set_profiler(thread, nullptr, nullptr);
  });
}

}  // namespace

void switch_call_tracing(bool on) {
  if (on == is_on || (on && !CallThreads::start())) return;
  is_on = on;
  const bool by_hook = api.set_profiler != nullptr;
  if (!on) {
    by_hook ? give_hooks_back() : stop_monitoring();
    ShadowStack::forget_all();
  } else if (by_hook) {
    if (!std::exchange(has_audit_hook, true)) api.add_audit_hook(on_setprofile, nullptr);
    follow_threads();
  } else if (!start_monitoring()) {
    report_stack_failure(
        "Python calls are not traced: sys.monitoring has no place free for another tool");
  }
}

bool is_our_profiler(Profiler profiler) {
  return profiler == on_profile_event;
}

void follow_threads() {
  if (!is_on || std::exchange(is_taking_hooks, true)) return;
  for_each_thread([](Object* thread) {
    newest_thread = std::max(newest_thread, api.thread_number(thread));
    if (ThreadView(thread).profiler() == nullptr)
      api.set_profiler(thread, on_profile_event, nullptr);
  });
  is_taking_hooks = false;
}

void wrap_if_profiler_starter(const CallableView::Builtin& builtin) {
  const std::string_view name = builtin.name;
  if (name == "setprofile" && builtin.owner == nullptr) Starter<false>::wrap(builtin);
  if (name == "_enable_profiler") Starter<true>::wrap(builtin);
}

}  // namespace optap::preload::python
