cubin = declare_dependency(
  include_directories: root,
  link_with: static_library(
    'cubin',
    'reader.cpp',
    include_directories: root,
    dependencies: [fmt, libraries['libelf']],
  ),
)
