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

subdir('analysis')
subdir('diff')
subdir('report')
subdir('shim')

optap = executable(
  'optap',
  'control/conversation.cpp',
  'control/jobs.cpp',
  'control/same_steps.cpp',
  'control/saved_window.cpp',
  'control/window_options.cpp',
  'diff/changes.cpp',
  'diff/profile.cpp',
  'diff/render.cpp',
  'doctor/binaries.cpp',
  'doctor/machine.cpp',
  'doctor/trial.cpp',
  'launch/channel.cpp',
  'launch/collector_process.cpp',
  'launch/exporter.cpp',
  'launch/job.cpp',
  'launch/process.cpp',
  'launch/signal_relay.cpp',
  'attach.cpp',
  'collect.cpp',
  'convert.cpp',
  'diff.cpp',
  'doctor.cpp',
  'ps.cpp',
  'report.cpp',
  'run.cpp',
  'summary.cpp',
  'torch_switches.cpp',
  'trigger.cpp',
  'flags.cpp',
  'main.cpp',
  injector,
  cpp_args: '-DOPTAP_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [analysis, diff_rules, report],
  install: true,
  install_dir: parts_dir / 'tools',
)
