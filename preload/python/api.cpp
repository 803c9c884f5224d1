#include "preload/python/api.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "preload/python/views.hpp"

namespace optap::preload::python {
namespace {

/// The first symbol that this Python lacks, or null.
const char* find_functions() {
  const char* missing = nullptr;
  const auto find = [&]<class Pointer>(Pointer& slot, const char* symbol) {
    slot = reinterpret_cast<Pointer>(dlsym(RTLD_DEFAULT, symbol));
    if (slot == nullptr && missing == nullptr) missing = symbol;
  };
  find(api.this_thread, "PyGILState_GetThisThreadState");
  find(api.is_initialized, "Py_IsInitialized");
  find(api.is_finalizing, layout.minor < 13 ? "_Py_IsFinalizing" : "Py_IsFinalizing");
  find(api.add_pending_call, "Py_AddPendingCall");
  find(api.keep, "Py_IncRef");
  find(api.release, "Py_DecRef");
  find(api.clear_error, "PyErr_Clear");
  find(api.error_is, "PyErr_ExceptionMatches");
  find(api.import, "PyImport_ImportModule");
  find(api.modules, "PyImport_GetModuleDict");
  find(api.from_sys, "PySys_GetObject");
  find(api.attribute, "PyObject_GetAttrString");
  find(api.own_dict, "PyObject_GenericGetDict");
  find(api.dict_item, "PyDict_GetItemString");
  find(api.dict_next, "PyDict_Next");
  find(api.is_subtype, "PyType_IsSubtype");
  find(api.call_method, "PyObject_CallMethod");
  find(api.call, "PyObject_Call");
  find(api.set_attribute, "PyObject_SetAttrString");
  find(api.set_dict_item, "PyDict_SetItem");
  find(api.tuple_size, "PyTuple_Size");
  find(api.tuple_item, "PyTuple_GetItem");
  find(api.list_size, "PyList_Size");
  find(api.list_item, "PyList_GetItem");
  find(api.integer_value, "PyLong_AsLongLongAndOverflow");
  find(api.real_value, "PyFloat_AsDouble");
  find(api.closure_of, "PyFunction_GetClosure");
  find(api.cell_value, "PyCell_Get");
  find(api.to_text, "PyObject_Str");
  find(api.make_text, "PyUnicode_FromString");
  find(api.make_method, "PyDescr_NewMethod");
  find(api.bind, "PyMethod_New");
  find(api.give_up_gil, "PyEval_SaveThread");
  find(api.take_gil, "PyEval_RestoreThread");
  find(api.make_function, "PyCFunction_NewEx");
  find(api.make_weak_reference, "PyWeakref_NewRef");
  find(api.wrap_address, "PyLong_FromVoidPtr");
  find(api.unwrap_address, "PyLong_AsVoidPtr");
  find(api.interpreter, "PyInterpreterState_Get");
  find(api.first_thread, "PyInterpreterState_ThreadHead");
  find(api.next_thread, "PyThreadState_Next");
  find(api.frame_of, "PyThreadState_GetFrame");
  find(api.thread_number, "PyThreadState_GetID");
  find(api.add_audit_hook, "PySys_AddAuditHook");
  if (layout.minor < 12) find(api.set_profiler, "_PyEval_SetProfile");
  find(api.none, "_Py_NoneStruct");
  find(api.import_error, "PyExc_ImportError");
  find(api.code_type, "PyCode_Type");
  find(api.text_type, "PyUnicode_Type");
  find(api.integer_type, "PyLong_Type");
  find(api.boolean_type, "PyBool_Type");
  find(api.real_type, "PyFloat_Type");
  find(api.tuple_type, "PyTuple_Type");
  find(api.list_type, "PyList_Type");
  find(api.function_type, "PyFunction_Type");
  find(api.module_type, "PyModule_Type");
  find(api.method_type, "PyMethod_Type");
  find(api.builtin_type, "PyCFunction_Type");
  find(api.descriptor_type, "PyMethodDescr_Type");
  return missing;
}

/// Python describes some fields of its code objects itself.
bool layout_fits() {
  const auto* const type_type = static_cast<const Object*>(dlsym(RTLD_DEFAULT, "PyType_Type"));
  if (ObjectView(api.code_type).type() != type_type) return false;
  const TypeView code(api.code_type);
  return code.member_offset("co_filename") == layout.code_file &&
         code.member_offset("co_name") == layout.code_name &&
         code.member_offset("co_firstlineno") == layout.code_first_line &&
         code.member_offset("co_nlocals") == layout.code_local_count &&
         code.member_offset("co_linetable") == layout.code_lines;
}

std::string check_interpreter(const std::string& version) {
  const std::string name = "Python " + version;
  const long minor = version.starts_with("3.") ? std::strtol(&version[2], nullptr, 10) : 0;
  const Layout* const row = std::ranges::find(kLayouts, minor, &Layout::minor);
  if (row == std::end(kLayouts)) return name + " is not a release that optap knows";
  if (dlsym(RTLD_DEFAULT, "_Py_DecRefShared") != nullptr) return name + " is a free-threaded build";
  layout = *row;
  locals_may_dangle = version.starts_with("3.11.0");
  if (const char* const missing = find_functions()) return name + " lacks " + missing;
  return layout_fits() ? "" : name + " has an unknown layout";
}

}  // namespace

bool find_interpreter(std::string& release, std::string& trouble) {
  const auto version = reinterpret_cast<const char* (*)()>(dlsym(RTLD_DEFAULT, "Py_GetVersion"));
  if (version != nullptr) {
    const char* const whole = version();
    release.assign(whole, std::strcspn(whole, " "));
    trouble = check_interpreter(release);
  }
  dlerror();  // A failed look-up is not the job's to find.
  return version != nullptr && trouble.empty();
}

}  // namespace optap::preload::python
