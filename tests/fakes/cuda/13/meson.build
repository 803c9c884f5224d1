headers = ['-isystem', cuda_include]
standin_cupti = shared_library(
  'cupti',
  standin_cupti_sources,
  soversion: '13',
  cpp_args: [headers, '-DCUPTI_HEADERS="@0@"'.format(cuda_include)],
  link_args: standin_cupti_link_args,
  kwargs: standin_settings,
)
cuda_standins += standin_cupti
cuda_standins += shared_library(
  'job_profiler',
  job_profiler_source,
  cpp_args: headers,
  link_with: standin_cupti,
  kwargs: standin_settings,
)
