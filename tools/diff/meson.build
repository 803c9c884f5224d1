# A library, so that the unit tests can link it too.
diff_rules = declare_dependency(
  dependencies: collector,
  link_with: static_library(
    'diff_rules',
    'lost_steps.cpp',
    'statistics.cpp',
    dependencies: collector,
  ),
)
