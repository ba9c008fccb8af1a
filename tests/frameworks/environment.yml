# Frameworks that start under torchrun, for ./dev test --frameworks.
name: ptlaunch-frameworks
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - accelerate=1.13
  - lightning=2.6
  - transformers=5.17
  - ninja=1
  - uv=0.12
  - pip
  - pip:
      - deepspeed==0.20.4
