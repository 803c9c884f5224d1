executable(
  'unit_tests',
  # First, since it must reach doctest's header before the files that share its unit do.
  'unit/main.cpp',
  'unit/analysis_test.cpp',
  'unit/assemble_test.cpp',
  'unit/capture_test.cpp',
  'unit/comm_test.cpp',
  'unit/config_test.cpp',
  'unit/diff_test.cpp',
  'unit/eviction_test.cpp',
  'unit/gate_test.cpp',
  'unit/identity_test.cpp',
  'unit/meetings_test.cpp',
  'unit/ranks_test.cpp',
  'unit/ring_test.cpp',
  'unit/secrets_test.cpp',
  'unit/spool_test.cpp',
  'unit/steps_test.cpp',
  'unit/support.cpp',
  'unit/text_test.cpp',
  'unit/threads_test.cpp',
  dependencies: [analysis, diff_rules, threads],
  # Named one by one, so that the sanitizer builds compile no more of the preload than this.
  objects: preload_parts.extract_objects('core/ring_writer.cpp'),
  # Under a sanitizer, optimising the tests takes far longer than it saves.
  override_options: [
    get_option('b_sanitize') == 'none' ? 'optimization=1' : 'optimization=0',
    'unity_size=16',
  ],
  build_by_default: false,
)

# For TSan, which then needs no other part compiled.
executable(
  'thread_tests',
  'unit/main.cpp',
  'unit/threads_test.cpp',
  '../collector/ring_reader.cpp',
  dependencies: [wire, threads],
  objects: preload_parts.extract_objects('core/ring_writer.cpp'),
  build_by_default: false,
)

wrong_layout = shared_library(
  'wrong_layout',
  preload_entry,
  'doubles/wrong_layout_rows.cpp',
  kwargs: preload_settings,
  build_by_default: false,
)

floor = shared_library(
  'floor',
  'bench/floor.cpp',
  dependencies: [wire, dependency('dl')],
  link_with: preload_parts,
  build_by_default: false,
)

subdir('cubin')
subdir('doubles/cuda')
subdir('fuzz')
subdir('gpu_check')

launches = executable(
  'launches',
  'bench/launches.cpp',
  include_directories: root,
  dependencies: cuda_headers,
  link_with: [standin_driver, standin_cupti],
  build_by_default: false,
)

clone_ranks = executable(
  'clone_ranks',
  'bench/clone_ranks.cpp',
  dependencies: formats,
  build_by_default: false,
)

alias_target('test_helpers', wrong_layout, floor, launches, cubin_dump, cuda_standins, gpu_probe)
