standin_driver = shared_library(
  'cuda',
  'calls.cpp',
  'control.cpp',
  'devices.cpp',
  'kernels.cpp',
  'memory.cpp',
  'settings.cpp',
  'streams.cpp',
  soversion: '1',
  cpp_args: ['-isystem', cuda_include],
  link_args: '-Wl,-z,nodelete',
  kwargs: standin_settings,
)
