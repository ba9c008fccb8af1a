# PyTorch for the demo and the end-to-end tests, and the Python linters.
name: ptlaunch-python
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - numpy=2
  - safetensors=0
  - pytest=9
  - pytest-xdist=3
  - cmake=4
  - ninja=1
  - curl=8
  - prometheus_client=0
  - ruff=0.16
  - mypy=1.20
