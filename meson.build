project(
  'optap',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.1',
  default_options: [
    'cpp_std=c++20',
    'buildtype=release',
    'warning_level=2',
    'b_ndebug=true',
    'b_lto=true',
    # Most of a file's time goes into the standard library's headers, so a dozen share them.
    'unity=on',
    'unity_size=12',
  ],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  '-DXXH_INLINE_ALL',
  # Designated initializers leave out what has a default.
  '-Wno-missing-field-initializers',
  # GCC 12 sees overlaps in ordinary std::string code.
  cpp.get_supported_arguments('-Wno-restrict'),
  language: 'cpp',
)

# Includes are spelt from here, as in "formats/wire/ring.hpp".
root = include_directories('.')

boost = dependency('boost', include_type: 'system')
fmt = dependency('fmt')
zstd = dependency('libzstd')
threads = dependency('threads')
foreach header : ['xxhash.h', 'tsl/robin_map.h', 'CLI/CLI.hpp', 'libunwind.h', 'protozero/varint.hpp']
  cpp.has_header(header, required: true)
endforeach

# Headers only: nothing of NVIDIA's is ever linked.
cuda_include = meson.project_source_root() / get_option('nvidia_headers')
cuda_headers = declare_dependency(compile_args: ['-isystem', cuda_include])
cpp.has_header('cupti.h', dependencies: cuda_headers, required: true)

subdir('formats')
subdir('preload')
subdir('collector')
subdir('tools')
if get_option('tests')
  subdir('tests')
endif
