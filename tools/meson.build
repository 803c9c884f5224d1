injector = files('attach/processes.cpp')
if host_machine.cpu_family() == 'x86_64'
  injector += files(
    'attach/errand.cpp',
    'attach/image.cpp',
    'attach/inject.cpp',
    'attach/safe_points.cpp',
    'attach/seccomp.cpp',
    'attach/stub.cpp',
    'attach/system_calls.cpp',
    'attach/tracee.cpp',
    'attach/unwinder.cpp',
  )
else
  injector += files('attach/inject_elsewhere.cpp')
endif

optap = executable(
  'optap',
  'analysis/gpu_totals.cpp',
  'analysis/memory_peaks.cpp',
  'analysis/op_totals.cpp',
  'analysis/origin_totals.cpp',
  'analysis/page.cpp',
  'analysis/step_times.cpp',
  'analysis/summary_json.cpp',
  'analysis/summary_tables.cpp',
  'analysis/summary_text.cpp',
  'control/conversation.cpp',
  'control/jobs.cpp',
  'control/same_steps.cpp',
  'control/saved_window.cpp',
  'control/window_options.cpp',
  'launch/channel.cpp',
  'launch/collector_process.cpp',
  'launch/exporter.cpp',
  'launch/job.cpp',
  'launch/process.cpp',
  'launch/signal_relay.cpp',
  'attach.cpp',
  'collect.cpp',
  'console.cpp',
  'convert.cpp',
  'doctor.cpp',
  'ps.cpp',
  'run.cpp',
  'summary.cpp',
  'torch_switches.cpp',
  'trigger.cpp',
  'flags.cpp',
  'main.cpp',
  injector,
  dependencies: collector,
)
