#include "preload/torch/api.hpp"

#include <dlfcn.h>

namespace optap::preload {

TorchApi find_torch_api(const char* library) {
  TorchApi api;
  // Never closed: our callback must not outlive the torch that holds it.
  void* const handle = dlopen(library, RTLD_NOLOAD | RTLD_LAZY);
  const auto find = [&]<class Pointer>(Pointer& slot, const char* symbol) {
    slot = reinterpret_cast<Pointer>(handle != nullptr ? dlsym(handle, symbol) : nullptr);
    if (slot == nullptr && api.missing == nullptr) api.missing = symbol;
  };

  find(api.add_global_callback, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE");
  find(api.name, "_ZNK2at14RecordFunction4nameEv");
  find(api.current_thread, "_ZN2at14RecordFunction15currentThreadIdEv");

  find(api.input_count, "_ZNK2at14RecordFunction10num_inputsEv");
  find(api.output_count, "_ZNK2at14RecordFunction11num_outputsEv");
  find(api.print_schema, "_ZN3c10lsERSoRKNS_14FunctionSchemaE");
  find(api.construct_stream,
       "_ZNSt7__cxx1119basic_ostringstreamIcSt11char_traitsIcESaIcEEC1ESt13_Ios_Openmode");
  find(api.destroy_stream, "_ZNSt7__cxx1119basic_ostringstreamIcSt11char_traitsIcESaIcEED1Ev");
  find(api.stream_text, "_ZNKSt7__cxx1119basic_ostringstreamIcSt11char_traitsIcESaIcEE3strEv");
  find(api.destroy_string, "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED1Ev");

  find(api.undefined_tensor, "_ZN3c1019UndefinedTensorImpl10_singletonE");
  find(api.dtype_table, "_ZN6caffe28TypeMeta13typeMetaDatasEv");
  find(api.add_thread_callback, "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE");
  find(api.remove_callback, "_ZN2at14removeCallbackEm");
  find(api.construct_record, "_ZN2at14RecordFunctionC1ENS_11RecordScopeE");
  find(api.destroy_record, "_ZN2at14RecordFunctionD1Ev");
  find(api.start_record, "_ZN2at14RecordFunction17runStartCallbacksEv");
  find(api.set_async, "_ZN2at14RecordFunction9_setAsyncEv");
  find(api.make_string, "_ZN3c106ivalue14ConstantString6createEPKc");
  find(api.empty_strided,
       "_ZN2at4_ops13empty_strided4callEN3c108ArrayRefINS2_6SymIntEEES5_St8optionalINS2_"
       "10ScalarTypeEES6_INS2_6LayoutEES6_INS2_6DeviceEES6_IbE");
  find(api.tensor_from_blob, "aoti_torch_create_tensor_from_blob");
  find(api.delete_tensor, "aoti_torch_delete_tensor_object");

  const char* const missing = api.missing;
  find(api.script_stack, "_ZN5torch3jit16currentCallstackEv");
  constexpr const char* kOldModules = "_ZN5torch3jit22currentModuleHierarchyEv";
  api.has_old_strings = handle != nullptr && dlsym(handle, kOldModules) != nullptr;
  find(api.script_modules,
       api.has_old_strings ? kOldModules : "_ZN5torch3jit22currentModuleHierarchyB5cxx11Ev");
  api.destroy_script_string = api.destroy_string;
  if (api.has_old_strings) find(api.destroy_script_string, "_ZNSsD1Ev");
  find(api.print_source, "_ZNK5torch3jit11SourceRange9highlightERSo");
  // The job may have replaced operator delete.
  api.free_memory = reinterpret_cast<void (*)(void*)>(dlsym(RTLD_DEFAULT, "_ZdlPv"));
  if (api.free_memory == nullptr) find(api.free_memory, "_ZdlPv");
  if (api.missing != nullptr) api.script_stack = nullptr;
  find(api.group_name, "_ZNK4c10d12ProcessGroup12getGroupNameB5cxx11Ev");
  if (api.group_name == nullptr) find(api.group_name, "_ZNK4c10d12ProcessGroup12getGroupNameEv");
  find(api.gloo_table, "_ZTVN4c10d16ProcessGroupGlooE");
  api.missing = missing;

  // A C++ program that names the singleton gets a copy of it, which all of torch then uses.
  if (const void* const copy = dlsym(RTLD_DEFAULT, "_ZN3c1019UndefinedTensorImpl10_singletonE")) {
    api.undefined_tensor = static_cast<const std::byte*>(copy);
  }
  dlerror();  // A failed look-up is not the job's to find.
  return api;
}

// The stream must be the job's: ours comes from another copy of the C++ runtime.
template <class Print>
static std::string printed_by(const TorchApi& api, const Print& print) {
  constexpr int kOutputMode = 16;
  alignas(16) std::array<std::byte, 1024> stream{};
  api.construct_stream(stream.data(), kOutputMode);
  print(stream.data());
  Returned<RawString> printed = api.stream_text(stream.data());
  std::string text(printed.data, printed.size);
  api.destroy_string(&printed);
  api.destroy_stream(stream.data());
  return text;
}

std::string TorchApi::schema_text(SchemaView schema) const {
  return printed_by(*this, [&](void* stream) { print_schema(stream, schema.address()); });
}

std::string TorchApi::source_text(const void* range) const {
  return printed_by(*this, [&](void* stream) { print_source(range, stream); });
}

}  // namespace optap::preload
