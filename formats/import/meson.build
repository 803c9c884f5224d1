# A library of its own, so that simdjson's header is compiled once.
imports = declare_dependency(
  dependencies: formats,
  link_with: static_library(
    'imports',
    'et/reader.cpp',
    'et/values.cpp',
    'event_sorter.cpp',
    'find_traces.cpp',
    'header.cpp',
    'import_rank.cpp',
    'json/repair.cpp',
    'json/stream.cpp',
    'kineto/gpu.cpp',
    'kineto/python_stacks.cpp',
    'kineto/reader.cpp',
    'kineto/values.cpp',
    'kineto_et_linker.cpp',
    'process_builder.cpp',
    dependencies: [formats, threads, libraries['simdjson']],
    override_options: ['unity_size=14'],
  ),
)
