workspace(name = "ptlaunch")

load("//tools/bazel:conda.bzl", "conda_repository")

conda_repository(name = "conda")

# Bazel would download these three for toolchains that this project never uses.
local_repository(
    name = "rules_cc",
    path = "tools/bazel/rules_cc",
)

local_repository(
    name = "bazel_skylib",
    path = "tools/bazel/bazel_skylib",
)

local_repository(
    name = "rules_python",
    path = "tools/bazel/rules_python",
)
