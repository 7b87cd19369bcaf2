project('imagekit')

py = import('python').find_installation(pure: false)
py.install_sources('src/imagekit/__init__.py', 'src/imagekit/kernels.py', subdir: 'imagekit')

custom_target(
  output: 'imagekit',
  command: [find_program('opkiln'), 'build', meson.project_source_root() / 'pyproject.toml',
            '-o', '@OUTDIR@', '--depfile', '@DEPFILE@'],
  depfile: 'opkiln.d',
  install: true,
  install_dir: py.get_install_dir(),
)
