# The oldest CUDA build of PyTorch that ./dev test --nccl covers. It has the earlier ProcessGroupNCCL.
# NumPy is left out, because the GPU suite must need nothing beside PyTorch.
name: ptlaunch-torch-oldest
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pip
  - pip:
      - torch==2.11.0
