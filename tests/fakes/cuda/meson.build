# Stand-ins for NVIDIA's driver and CUPTI. standin.py says how to use them.
standin_settings = {
  'include_directories': root,
  'dependencies': [threads, dependency('dl')],
  'gnu_symbol_visibility': 'inlineshidden',
  'override_options': ['b_lto=false', 'optimization=1'],
  'build_by_default': false,
}
standin_cupti_sources = files(
  'cupti/api.cpp',
  'cupti/buffers.cpp',
  'cupti/callers.cpp',
  'cupti/names.cpp',
  'cupti/records.cpp',
  'cupti/rules.cpp',
  'cupti/tracer.cpp',
)
# As in the real library, every symbol's version is the soname.
standin_cupti_link_args = ['-Wl,--default-symver,-z,nodelete']
job_profiler_source = files('job_profiler.cpp')

subdir('driver')
cuda_standins = [standin_driver]
subdir('12')
subdir('13')

cuda_standins += executable(
  'plain_job',
  'plain_job.cpp',
  cpp_args: ['-isystem', cuda_include],
  link_with: standin_driver,
  kwargs: standin_settings,
)
