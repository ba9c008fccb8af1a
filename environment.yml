# The toolchain and C++ libraries. ./dev creates this environment in the user's cache folder.
name: ptlaunch-build
channels: [conda-forge, nodefaults]
dependencies:
  - bazel=7.7.1
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - pkg-config=0.29
  - patchelf=0.19
  - libgrpc=1.78 # Bazel's own package fixes this, and with it protobuf and Abseil.
  - zlib=1.3
  - xxhash=0.8
  - asio=1.36
  - cli11=2.7
  - nlohmann_json=3.12
  - yaml-cpp=0.8
  - libhwloc=2.15
  - cuda-nvml-dev=12.9
  - cuda-cudart-dev=12.9 # Headers, and the native example.
  - cuda-crt-dev_linux-64=12.9
  - nccl=2.30
  - cpp-httplib=0.43
  - gtest=1.17
  - gmock=1.17
  - benchmark=1.9
  - clang-tools=22.1
  - clang=22.1 # For the built-in headers that clang-tidy needs.
  - buildifier=8.5
  - shellcheck=0.11
