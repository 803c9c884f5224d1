# A library of its own, so that simdjson's header is compiled once.
imports = declare_dependency(
  dependencies: formats,
  link_with: static_library(
    'imports',
    'et_reader.cpp',
    'et_values.cpp',
    'find_traces.cpp',
    'header.cpp',
    'import_rank.cpp',
    'json_scan.cpp',
    'json_stream.cpp',
    'kineto_gpu.cpp',
    'kineto_reader.cpp',
    'kineto_values.cpp',
    'pairing.cpp',
    'process_builder.cpp',
    'python_stacks.cpp',
    'timeline.cpp',
    dependencies: [formats, threads, libraries['simdjson']],
    override_options: ['unity_size=14'],
  ),
)
