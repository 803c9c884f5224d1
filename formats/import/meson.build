# A library of its own, so that simdjson's header is compiled once.
imports = declare_dependency(
  dependencies: formats,
  link_with: static_library(
    'imports',
    'et/reader.cpp',
    'find_traces.cpp',
    'import_rank.cpp',
    'json/repair.cpp',
    'json/stream.cpp',
    'kineto/reader.cpp',
    'kineto/values.cpp',
    'process_builder.cpp',
    'staging/event_sorter.cpp',
    'staging/header.cpp',
    'staging/kineto_et_linker.cpp',
    dependencies: [formats, threads, libraries['simdjson']],
  ),
)
