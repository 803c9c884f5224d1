wheels = meson.project_source_root() / '.venv/cuda-12/nvidia'
headers = []
foreach wheel : ['cuda_cupti', 'cuda_runtime', 'cuda_nvcc']
  headers += '-isystem' + (wheels / wheel / 'include')
endforeach
cupti = shared_library(
  'cupti',
  standin_cupti_sources,
  soversion: '12',
  cpp_args: [headers, '-DCUPTI_HEADERS="@0@"'.format(wheels / 'cuda_cupti/include')],
  link_args: standin_cupti_link_args,
  kwargs: standin_settings,
)
cuda_standins += cupti
cuda_standins += shared_library(
  'job_profiler',
  job_profiler_source,
  cpp_args: headers,
  link_with: cupti,
  kwargs: standin_settings,
)
