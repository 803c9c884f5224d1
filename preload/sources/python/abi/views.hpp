/// Reads CPython's objects in place and without the GIL. That is safe for a thread's own frames,
/// which only it changes, and for what they hold that never changes. No other file reads CPython's
/// memory.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "formats/wire/python_objects.hpp"
#include "preload/base/opaque_view.hpp"
#include "preload/sources/python/abi/api.hpp"

namespace optap::preload::python {

class ObjectView : public OpaqueView {
 public:
  using OpaqueView::OpaqueView;

  [[nodiscard]] const Object* type() const { return pointer(fixed::kObjectType); }
};

class TypeView : public OpaqueView {
 public:
  using OpaqueView::OpaqueView;
  using Dealloc = void (*)(Object*);

  /// Leaves out the type's module.
  [[nodiscard]] std::string_view name() const {
    std::string_view whole = read<const char*>(fixed::kTypeName);
    whole.remove_prefix(whole.rfind('.') + 1);
    return whole;
  }

  [[nodiscard]] std::size_t object_bytes() const {
    return read<std::size_t>(fixed::kTypeObjectBytes);
  }

  /// Returns 0 if it has no such member.
  [[nodiscard]] std::size_t member_offset(std::string_view name) const;

  [[nodiscard]] Dealloc dealloc() const { return read<Dealloc>(fixed::kTypeDealloc); }
  void set_dealloc(Dealloc dealloc) const { write(fixed::kTypeDealloc, dealloc); }
};

/// Views a str.
class TextView : public OpaqueView {
 public:
  using OpaqueView::OpaqueView;

  [[nodiscard]] std::string utf8() const { return characters().utf8(); }
  /// These two do not allocate. The second is empty unless all of the text is ASCII.
  [[nodiscard]] bool ends_with(std::string_view ascii) const;
  [[nodiscard]] std::string_view ascii() const {
    const wire::python::TextForm form(layout, read<std::uint8_t>(fixed::kTextState));
    if (!form.is_compact || !form.is_ascii) return {};
    return {reinterpret_cast<const char*>(address() + form.offset),
            read<std::size_t>(fixed::kObjectSize)};
  }

 private:
  [[nodiscard]] wire::python::Characters characters() const;
};

class DictView : public OpaqueView {
 public:
  using OpaqueView::OpaqueView;

  /// Returns 0 in a release whose dicts have none.
  [[nodiscard]] std::uint64_t version() const {
    return layout.dict_version != kAbsent ? read<std::uint64_t>(layout.dict_version) : 0;
  }
};

class CodeView : public ObjectView {
 public:
  using ObjectView::ObjectView;

  [[nodiscard]] std::string file() const { return TextView(pointer(layout.code_file)).utf8(); }
  [[nodiscard]] std::string name() const { return TextView(pointer(layout.code_name)).utf8(); }
  [[nodiscard]] std::string_view ascii_name() const {
    return TextView(pointer(layout.code_name)).ascii();
  }
  /// Returns the name with its class, or nothing in a release that does not keep that.
  [[nodiscard]] std::string_view ascii_qualified_name() const {
    if (layout.code_qualified_name == kAbsent) return {};
    return TextView(pointer(layout.code_qualified_name)).ascii();
  }
  [[nodiscard]] bool file_ends_with(std::string_view ascii) const {
    return TextView(pointer(layout.code_file)).ends_with(ascii);
  }
  [[nodiscard]] std::uint32_t first_line() const {
    return read<std::uint32_t>(layout.code_first_line);
  }
  [[nodiscard]] std::size_t local_count() const {
    return read<std::uint32_t>(layout.code_local_count);
  }
  [[nodiscard]] std::size_t argument_count() const {
    return std::size_t{read<std::uint32_t>(layout.code_argument_count)} +
           read<std::uint32_t>(layout.code_argument_count + 8U);
  }
  [[nodiscard]] std::int32_t first_traceable() const {
    return read<std::int32_t>(layout.code_first_traceable);
  }
  /// Returns 0 for an instruction that has none.
  [[nodiscard]] std::uint32_t line_of(std::ptrdiff_t instruction) const;

 private:
  [[nodiscard]] std::span<const std::uint8_t> line_table() const;
};

class FrameView : public OpaqueView {
 public:
  using OpaqueView::OpaqueView;

  explicit operator bool() const { return address() != nullptr; }
  [[nodiscard]] FrameView previous() const { return FrameView(pointer(layout.frame_previous)); }
  /// The result is a code object only if the frame `is_real`.
  [[nodiscard]] CodeView code() const { return CodeView(reference(layout.frame_code)); }
  /// Changes whenever the instruction does.
  [[nodiscard]] std::uint64_t position() const {
    return read<std::uint64_t>(layout.frame_instruction);
  }
  [[nodiscard]] Object* local(std::size_t index) const {
    return reference(layout.frame_locals + (index * sizeof(void*)));
  }

  /// The interpreter puts such a frame on the machine's stack to mark where it was called.
  [[nodiscard]] bool is_marker() const { return owner() >= fixed::kOwnedByInterpreter; }
  /// Tells, before 3.12, whether it is the outermost frame of its call of the interpreter.
  [[nodiscard]] bool is_entry() const {
    return layout.frame_is_entry != kAbsent ? read<bool>(layout.frame_is_entry)
                                            : layout.frame_owner == kAbsent;
  }
  /// Tells whether `sys._getframe` would show it.
  [[nodiscard]] bool is_real() const {
    if (is_marker() || code().type() != api.code_type) return false;
    return layout.code_first_traceable == kAbsent || owner() == fixed::kOwnedByGenerator ||
           instruction() >= code().first_traceable();
  }
  [[nodiscard]] std::uint32_t line() const { return code().line_of(instruction()); }
  [[nodiscard]] std::ptrdiff_t instruction() const {
    if (layout.code_instructions == kAbsent) return read<std::int32_t>(layout.frame_instruction);
    return (pointer(layout.frame_instruction) - code().address() - layout.code_instructions) / 2;
  }

 private:
  [[nodiscard]] std::uint8_t owner() const {
    return layout.frame_owner != kAbsent ? read<std::uint8_t>(layout.frame_owner) : 0;
  }
  [[nodiscard]] Object* reference(std::size_t offset) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<Object*>(read<std::uintptr_t>(offset) & ~fixed::kReferenceFlags);
  }
};

/// Views what each call of the interpreter keeps on the machine's stack before 3.13.
class CFrameView : public OpaqueView {
 public:
  using OpaqueView::OpaqueView;

  [[nodiscard]] CFrameView previous() const { return CFrameView(pointer(layout.cframe_previous)); }
  [[nodiscard]] FrameView frame() const { return FrameView(pointer(layout.cframe_frame)); }
};

class ThreadView : public OpaqueView {
 public:
  using OpaqueView::OpaqueView;

  [[nodiscard]] FrameView top() const {
    return layout.state_frame != kAbsent ? FrameView(pointer(layout.state_frame))
                                         : cframe().frame();
  }
  [[nodiscard]] CFrameView cframe() const {
    return CFrameView(layout.state_cframe != kAbsent ? pointer(layout.state_cframe) : nullptr);
  }
  [[nodiscard]] Profiler profiler() const { return read<Profiler>(layout.state_profiler); }
  [[nodiscard]] Object* profiler_user() const {
    return read<Object*>(layout.state_profiler + fixed::kProfilerUser);
  }
  /// May only replace another profiler, and needs the GIL.
  void set_profiler(Profiler profiler) const { write(layout.state_profiler, profiler); }
};

/// Views anything that Python calls. The caller must hold the GIL.
class CallableView : public ObjectView {
 public:
  using ObjectView::ObjectView;

  /// No way of calling a builtin passes more than this, and a function ignores what it does not
  /// take.
  using Function = Object* (*)(Object*, Object*, Object*, Object*);

  /// Views a PyMethodDef.
  struct Builtin : OpaqueView {
    explicit Builtin(const void* definition = nullptr, const Object* type = nullptr)
        : OpaqueView(definition),
          name(definition != nullptr ? read<const char*>(0) : nullptr),
          owner(type) {}

    /// Returns the one before.
    [[nodiscard]] Function replace_function(Function function) const {
      const auto before = read<Function>(fixed::kDefinitionFunction);
      write(fixed::kDefinitionFunction, function);
      return before;
    }

    const char* name;
    const Object* owner;  ///< This is the type that it is a method of, or null.
  };

  /// Its name is null unless it is a function written in C.
  [[nodiscard]] Builtin builtin() const;
  /// Returns what a builtin is bound to, or null.
  [[nodiscard]] Object* self() const { return read<Object*>(fixed::kBuiltinSelf); }
  /// Has Python call a builtin through `call`, which gets the builtin itself first.
  void set_vector_call(Object* (*call)(Object*, Object* const*, std::size_t, Object*)) const {
    write(fixed::kBuiltinVectorCall, call);
  }
};

class GilView : public OpaqueView {
 public:
  using OpaqueView::OpaqueView;

  /// If it is not locked, this thread had it last.
  [[nodiscard]] const Object* holder() const { return pointer(fixed::kGilHolder); }
  [[nodiscard]] bool is_locked() const { return read<std::int32_t>(fixed::kGilLocked) > 0; }
  /// These two return the addresses of its conditions.
  [[nodiscard]] const void* released() const { return address() + fixed::kGilCondition; }
  [[nodiscard]] const void* switched() const {
    return address() + fixed::kGilCondition + sizeof(pthread_cond_t) + sizeof(pthread_mutex_t);
  }
};

/// The caller must hold the GIL.
class InterpreterView : public OpaqueView {
 public:
  using OpaqueView::OpaqueView;

  [[nodiscard]] GilView gil() const {
    return GilView(layout.interpreter_gil != kAbsent ? pointer(layout.interpreter_gil)
                                                     : api.runtime + layout.runtime_gil);
  }
  [[nodiscard]] Object* callbacks() const { return read<Object*>(layout.interpreter_callbacks); }
  void set_callbacks(Object* list) const { write(layout.interpreter_callbacks, list); }
  [[nodiscard]] const Object* garbage() const {
    return pointer(layout.interpreter_callbacks - fixed::kGarbageBefore);
  }
  [[nodiscard]] bool is_collecting() const {
    return read<std::int32_t>(layout.interpreter_callbacks - fixed::kCollectingBefore) != 0;
  }
};

/// The caller must hold the GIL.
template <class Visit>
void for_each_thread(const Visit& visit) {
  for (Object* thread = api.first_thread(api.interpreter()); thread != nullptr;
       thread = api.next_thread(thread)) {
    // 3.11 lists a new state before it has filled it in, and does so without the GIL.
    if (layout.state_cframe == kAbsent || ThreadView(thread).cframe().address() != nullptr)
      visit(thread);
  }
}

}  // namespace optap::preload::python
