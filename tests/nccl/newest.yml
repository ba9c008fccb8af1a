# PyPI's CUDA build of the newest PyTorch, for ./dev test --nccl.
name: ptlaunch-torch-newest
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pip
  - pip:
      - torch==2.16.0
      - datasets==5.2.0
