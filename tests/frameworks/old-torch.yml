# The last PyTorch with the old store protocol, for ./dev test --frameworks.
name: ptlaunch-old-torch
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pytorch-cpu=2.1
  - numpy=1
