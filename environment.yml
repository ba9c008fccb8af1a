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
  - asio=1.36
  - cli11=2.7
  - nlohmann_json=3.12
  - yaml-cpp=0.8
  - libhwloc=2.15
  - cuda-nvml-dev=13.2
  - gtest=1.17
  - gmock=1.17
  - clang-tools=22.1
  - buildifier=8.5
  - shellcheck=0.11
