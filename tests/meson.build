executable(
  'unit_tests',
  # First, since it must reach doctest's header before the files that share its unit do.
  'unit/main.cpp',
  'unit/collector/anomaly_test.cpp',
  'unit/collector/cpu_quota_test.cpp',
  'unit/collector/diagnostics_test.cpp',
  'unit/collector/eviction_test.cpp',
  'unit/collector/gpu_health_stats_test.cpp',
  'unit/collector/gpu_users_test.cpp',
  'unit/collector/history_store_test.cpp',
  'unit/collector/metrics_test.cpp',
  'unit/collector/procfs_test.cpp',
  'unit/collector/remote_python_test.cpp',
  'unit/collector/sampler_test.cpp',
  'unit/collector/step_meter_test.cpp',
  'unit/formats/call_rule_test.cpp',
  'unit/formats/capture_test.cpp',
  'unit/formats/comm_kernels_test.cpp',
  'unit/formats/exports_test.cpp',
  'unit/formats/external_sorter_test.cpp',
  'unit/formats/journal_test.cpp',
  'unit/formats/kineto_config_test.cpp',
  'unit/formats/secrets_test.cpp',
  'unit/formats/step_rule_test.cpp',
  'unit/formats/text_test.cpp',
  'unit/formats/trace_config_test.cpp',
  'unit/preload/cuda_test.cpp',
  'unit/preload/data_source_test.cpp',
  'unit/preload/ring_test.cpp',
  'unit/preload/rundown_guard_test.cpp',
  'unit/preload/threads_test.cpp',
  'unit/preload/track_events_test.cpp',
  'unit/support.cpp',
  'unit/tools/analysis/breakdown_test.cpp',
  'unit/tools/analysis/causes_test.cpp',
  'unit/tools/analysis/distributed_test.cpp',
  'unit/tools/analysis/failure_test.cpp',
  'unit/tools/analysis/findings_test.cpp',
  'unit/tools/analysis/gpu_health_test.cpp',
  'unit/tools/analysis/history_test.cpp',
  'unit/tools/analysis/serving_test.cpp',
  'unit/tools/analysis/totals_test.cpp',
  'unit/tools/collective_matcher_test.cpp',
  'unit/tools/diff/changes_test.cpp',
  'unit/tools/diff/statistics_test.cpp',
  'unit/tools/dynolog_test.cpp',
  'unit/tools/event_builder_test.cpp',
  'unit/tools/made_up_job.cpp',
  'unit/tools/ranks_test.cpp',
  'unit/tools/report/json_budget_test.cpp',
  'unit/tools/sample_builder_test.cpp',
  'unit/tools/tensor_identity_test.cpp',
  '../collector/metrics/metrics_file.cpp',
  '../collector/metrics/metrics_target.cpp',
  '../preload/session/data_source.cpp',
  '../preload/transport/ring_writer.cpp',
  '../tools/control/saved_window.cpp',
  '../tools/dynolog/agent_log.cpp',
  '../tools/dynolog/daemon_socket.cpp',
  '../tools/dynolog/roster.cpp',
  '../tools/dynolog/trace_file.cpp',
  dependencies: [readers, threads],
  # Optimising the tests takes far longer than it saves.
  cpp_args: '-fno-lto',
  override_options: ['optimization=0'],
  build_by_default: false,
)

# For TSan, which then needs no other part compiled.
executable(
  'thread_tests',
  'unit/main.cpp',
  'unit/preload/threads_test.cpp',
  '../collector/ingest/ring_reader.cpp',
  '../preload/transport/ring_writer.cpp',
  dependencies: [wire, threads],
  build_by_default: false,
)

wrong_layout = shared_library(
  'wrong_layout',
  preload_entry,
  'fakes/wrong_layout_rows.cpp',
  kwargs: preload_settings,
  build_by_default: false,
)

floor = shared_library(
  'floor',
  'bench/floor.cpp',
  dependencies: [wire, dependency('dl')],
  link_with: preload_parts,
  link_args: '-Wl,--exclude-libs,ALL,--gc-sections',
  build_by_default: false,
)

subdir('cubin')
subdir('fakes/cuda')
subdir('fakes/nvml')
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
