# The peers that are not PyTorch's own.
name: ptlaunch-peers
channels: [conda-forge, nodefaults]
dependencies:
  - openmpi=4.1
