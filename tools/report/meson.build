# The scripts become one module, in this order, and share its top-level names.
page = custom_target(
  input: files(
    'page/page.html',
    'page/layout.css',
    'page/tables.css',
    'page/charts.css',
    'page/data.js',
    'page/units.js',
    'page/widgets.js',
    'page/table.js',
    'page/chart.js',
    'page/overview.js',
    'page/incidents.js',
    'page/steps.js',
    'page/serving.js',
    'page/roofline.js',
    'page/flame.js',
    'page/timeline.js',
    'page/totals.js',
    'page/devices.js',
    'page/kernels.js',
    'page/memory.js',
    'page/ranks.js',
    'page/main.js',
  ),
  output: 'page.cpp',
  command: [python, files('../../scripts/embed_page.py'), '@OUTPUT@', '@INPUT@'],
)

# By itself, so that a change to the page compiles nothing else.
report_page = static_library('page', page, include_directories: root, override_options: ['unity=off'])
