# No exceptions: one of torch's that passes through our frames must find nothing to run in
# them, because it belongs to another copy of the unwinder.
preload_args = ['-fno-exceptions', '-fno-rtti', '-ffunction-sections', '-fdata-sections']
# Link-time optimisation makes its calls of `ceilf` too late for core/rounding.cpp to serve them.
preload_args += '-fno-lto'
preload_args += cpp.get_supported_arguments('-mprfchw')

preload_parts = static_library(
  'preload_parts',
  'core/connection.cpp',
  'core/content.cpp',
  'core/exit_status.cpp',
  'core/last_memory.cpp',
  'core/loaded_objects.cpp',
  'core/orders.cpp',
  'core/own_collector.cpp',
  'core/ring_writer.cpp',
  'core/thread_ring.cpp',
  'core/warn.cpp',
  'core/window.cpp',
  'cuda/buffers.cpp',
  'cuda/calls.cpp',
  'cuda/cubins.cpp',
  'cuda/cupti_api.cpp',
  'cuda/decoder.cpp',
  'cuda/devices.cpp',
  'cuda/find_cupti.cpp',
  'cuda/flusher.cpp',
  'cuda/subscription.cpp',
  'cuda/tracer.cpp',
  'generated/kernels.cpp',
  'generated/node.cpp',
  'generated/proxies.cpp',
  'generated/sources.cpp',
  'generated/watch.cpp',
  'index/device_copy.cpp',
  'index/integers.cpp',
  'index/op_list.cpp',
  'index/recorder.cpp',
  'native/objects.cpp',
  'native/unwinder.cpp',
  'python/api.cpp',
  'python/bridge.cpp',
  'python/call_stack.cpp',
  'python/calls.cpp',
  'python/frames.cpp',
  'python/groups.cpp',
  'python/model_search.cpp',
  'python/modules.cpp',
  'python/other_profilers.cpp',
  'python/uncaught.cpp',
  'python/views.cpp',
  'stacks/frame_table.cpp',
  'stacks/stack_reader.cpp',
  'torch/allocations.cpp',
  'torch/api.cpp',
  'torch/group_calls.cpp',
  'torch/hook.cpp',
  'torch/layout_check.cpp',
  'torch/layout_tags.cpp',
  'torch/op_tokens.cpp',
  'torch/schema_table.cpp',
  'torch/script_frames.cpp',
  'torch/steps.cpp',
  'torch/value_encoder.cpp',
  cpp_args: preload_args,
  dependencies: [wire, cuda_headers],
  gnu_symbol_visibility: 'inlineshidden',
  # Tests link single files of it.
  override_options: ['unity=off'],
)

# All but the rows of the layout table, which the tests replace with wrong ones.
preload_entry = files(
  'attach.cpp',
  'core/rounding.cpp',
  'cuda/exports.cpp',
  'entry.cpp',
  'nvtx/ranges.cpp',
)
preload_settings = {
  'cpp_args': preload_args,
  'dependencies': [wire, cuda_headers, threads, dependency('dl')],
  'link_with': preload_parts,
  'gnu_symbol_visibility': 'inlineshidden',
  'link_depends': files('exports.map'),
  'link_args': [
    '-static-libstdc++',
    '-static-libgcc',
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    '-Wl,--gc-sections,-z,nodelete,-z,now',
  ],
}
layout_rows = files('torch/layout_rows.cpp')
preload = shared_library(
  'optap_preload',
  preload_entry,
  layout_rows,
  kwargs: preload_settings,
  install: true,
  install_dir: parts_dir / 'preload',
)
