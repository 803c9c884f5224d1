#include "preload/sources/python/uncaught_exceptions.hpp"

#include <deque>
#include <optional>
#include <string>

#include "preload/base/errno_guard.hpp"
#include "preload/sources/python/abi/objects.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload::python {
namespace {

/// Returns null if there is no such member, or it is None.
Reference member_of(const Object* object, const char* name) {
  Reference member(object != nullptr ? api.attribute(const_cast<Object*>(object), name) : nullptr);
  api.clear_error();
  return Reference(member.get() != api.none ? member.leak() : nullptr);
}

void emit_traceback(Object* exception, std::uint64_t depth) {
  std::deque<wire::TracebackFrame> frames;
  for (std::optional<Reference> entry(api.traceback_of(exception)); entry->get() != nullptr;
       entry.emplace(member_of(entry->get(), "tb_next"))) {
    const Reference code = member_of(member_of(entry->get(), "tb_frame").get(), "f_code");
    const Reference line = member_of(entry->get(), "tb_lineno");
    if (!is_instance(code.get(), api.code_type) || !is_instance(line.get(), api.integer_type))
      continue;
    int overflow = 0;
    const long long number = api.integer_value(line.get(), &overflow);
    frames.push_front({depth, number > 0 ? static_cast<std::uint64_t>(number) : 0,
                       CodeView(code.get()).file(), CodeView(code.get()).name()});
    if (frames.size() > wire::kMostTracebackFrames) frames.pop_back();
  }
  for (const wire::TracebackFrame& frame : frames) emit_metadata(frame);
}

}  // namespace

void emit_uncaught_exception(Object* arguments) {
  const ErrnoGuard keep_errno;
  // An interactive session carries on. A forked child that has run no op is not made to connect.
  if (!has_ring() || global_of("sys", "ps1") || api.tuple_size(arguments) < 3) return;
  Object* const uncaught = api.tuple_item(arguments, 2);
  const std::shared_ptr<ThreadRing> ring = this_threads_ring();
  if (!ring || !is_instance(uncaught, *api.base_exception)) return;
  if (!emit_metadata(wire::UncaughtException{
          ring->writer.now().count, std::string(TypeView(ObjectView(uncaught).type()).name())}))
    return;
  std::optional<Reference> exception(Reference::to(uncaught));
  for (std::uint64_t depth = 0;
       depth < wire::kMostTracebacks && is_instance(exception->get(), *api.base_exception);
       ++depth) {
    emit_traceback(exception->get(), depth);
    exception.emplace(api.context_of(exception->get()));
  }
}

}  // namespace optap::preload::python
