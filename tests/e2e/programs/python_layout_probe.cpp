/// Prints the fields in which our table differs from the headers of one Python.
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <structmember.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#include <algorithm>
#include <cstdio>

#include "formats/wire/python_layout.hpp"

// python_state_probe.c defines these.
extern "C" const std::size_t their_threads, their_gil, their_callbacks, their_garbage,
    their_collecting, their_holder, their_locked, their_released, their_switched;

namespace {

using namespace optap::wire::python;

int checked = 0;

void expect(const char* name, std::size_t ours, std::size_t theirs) {
  ++checked;
  if (ours != theirs) std::printf("%s is %zu, not %zu\n", name, theirs, ours);
}

#define FIELD(ours, type, member) expect(#ours, ours, offsetof(type, member))

void check_frames(const Layout& row) {
#if PY_MINOR_VERSION == 10
  FIELD(row.state_frame, PyThreadState, frame);
  FIELD(row.state_cframe, PyThreadState, cframe);
  FIELD(row.cframe_previous, CFrame, previous);
  FIELD(row.frame_previous, PyFrameObject, f_back);
  FIELD(row.frame_code, PyFrameObject, f_code);
  FIELD(row.frame_instruction, PyFrameObject, f_lasti);
  FIELD(row.frame_locals, PyFrameObject, f_localsplus);
#else
#if PY_MINOR_VERSION < 13
  FIELD(row.state_cframe, PyThreadState, cframe);
  FIELD(row.cframe_frame, _PyCFrame, current_frame);
  FIELD(row.cframe_previous, _PyCFrame, previous);
  FIELD(row.frame_code, _PyInterpreterFrame, f_code);
  FIELD(row.frame_instruction, _PyInterpreterFrame, prev_instr);
#else
  FIELD(row.state_frame, PyThreadState, current_frame);
  FIELD(row.frame_code, _PyInterpreterFrame, f_executable);
  FIELD(row.frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif
#if PY_MINOR_VERSION == 11
  FIELD(row.frame_is_entry, _PyInterpreterFrame, is_entry);
#endif
  FIELD(row.frame_previous, _PyInterpreterFrame, previous);
  FIELD(row.frame_owner, _PyInterpreterFrame, owner);
  FIELD(row.frame_locals, _PyInterpreterFrame, localsplus);
  FIELD(row.code_first_traceable, PyCodeObject, _co_firsttraceable);
  FIELD(row.code_instructions, PyCodeObject, co_code_adaptive);
  expect("generator", fixed::kOwnedByGenerator, FRAME_OWNED_BY_GENERATOR);
  expect("interpreter", fixed::kOwnedByInterpreter, FRAME_OWNED_BY_FRAME_OBJECT + 1);
#endif
}

void check_sampling(const Layout& row) {
  FIELD(row.code_flags, PyCodeObject, co_flags);
  FIELD(row.state_pthread, PyThreadState, thread_id);
  FIELD(fixed::kStateNext, PyThreadState, next);
  FIELD(fixed::kStateInterpreter, PyThreadState, interp);
  FIELD(fixed::kBuiltinVectorCall, PyCFunctionObject, vectorcall);
  expect("generators", fixed::kGeneratorFlags, CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR);
  expect("threads", row.interpreter_threads, their_threads);
  expect("gil", PY_MINOR_VERSION < 12 ? row.runtime_gil : row.interpreter_gil, their_gil);
  expect("callbacks", row.interpreter_callbacks, their_callbacks);
  expect("garbage", row.interpreter_callbacks - fixed::kGarbageBefore, their_garbage);
  expect("collecting", row.interpreter_callbacks - fixed::kCollectingBefore, their_collecting);
  expect("holder", fixed::kGilHolder, their_holder);
  expect("locked", fixed::kGilLocked, their_locked);
  expect("released", fixed::kGilCondition, their_released);
  expect("switched", fixed::kGilCondition + sizeof(pthread_cond_t) + sizeof(pthread_mutex_t),
         their_switched);
}

}  // namespace

int main() {
  const Layout& row = *std::ranges::find(kLayouts, PY_MINOR_VERSION, &Layout::minor);
  check_frames(row);
  check_sampling(row);
  FIELD(row.state_profiler, PyThreadState, c_profilefunc);
  FIELD(row.state_profiler + fixed::kProfilerUser, PyThreadState, c_profileobj);
  FIELD(fixed::kDefinitionFunction, PyMethodDef, ml_meth);
  FIELD(row.code_file, PyCodeObject, co_filename);
  FIELD(row.code_name, PyCodeObject, co_name);
#if PY_MINOR_VERSION >= 11
  FIELD(row.code_qualified_name, PyCodeObject, co_qualname);
#endif
#if PY_MINOR_VERSION <= 13
  expect("version", row.dict_version, offsetof(PyDictObject, ma_keys) - sizeof(std::uint64_t));
#endif
  FIELD(row.code_first_line, PyCodeObject, co_firstlineno);
  FIELD(row.code_local_count, PyCodeObject, co_nlocals);
  FIELD(row.code_argument_count, PyCodeObject, co_argcount);
  FIELD(row.code_argument_count + 8U, PyCodeObject, co_kwonlyargcount);
  FIELD(row.code_lines, PyCodeObject, co_linetable);
  expect("ascii", row.ascii_header, sizeof(PyASCIIObject));
  expect("compact", row.compact_header, sizeof(PyCompactUnicodeObject));
  FIELD(fixed::kObjectType, PyObject, ob_type);
  FIELD(fixed::kObjectSize, PyVarObject, ob_size);
  FIELD(fixed::kBytesData, PyBytesObject, ob_sval);
  FIELD(fixed::kTextState, PyASCIIObject, state);
  FIELD(fixed::kTypeName, PyTypeObject, tp_name);
  FIELD(fixed::kTypeDealloc, PyTypeObject, tp_dealloc);
  FIELD(fixed::kTypeMembers, PyTypeObject, tp_members);
  FIELD(fixed::kMemberOffset, PyMemberDef, offset);
  expect("member", fixed::kMemberBytes, sizeof(PyMemberDef));
  FIELD(fixed::kMethodFunction, PyMethodObject, im_func);
  FIELD(fixed::kBuiltinDefinition, PyCFunctionObject, m_ml);
  FIELD(fixed::kBuiltinSelf, PyCFunctionObject, m_self);
  FIELD(fixed::kDescriptorType, PyDescrObject, d_type);
  FIELD(fixed::kDescriptorDefinition, PyMethodDescrObject, d_method);
  std::printf("%s\n", checked > 25 ? "checked" : "too few");
}
