"""The layers of the source. Bazel's visibility lets a folder use only folders in earlier rows."""

# Folders in one row cannot use each other. That keeps the coordinator and the agent's core apart.
_LAYERS = [
    ["lib/checkpoint", "lib/text", "lib/topology"],
    ["lib/os", "lib/worker"],
    ["lib/job", "lib/store"],
    ["lib/failure", "lib/rpc"],
    ["agent/core", "agent/devices", "agent/logs", "launcher/coordinator"],
    ["agent/checkpoints", "agent/services"],
    ["agent/process"],
    ["agent"],
    ["launcher/flags", "launcher/status"],
    ["launcher/job/config"],
    ["launcher/job"],
    ["launcher/job/platform", "launcher/node"],
    ["launcher/remote", "launcher/commands/check", "launcher/commands/plan", "launcher/commands/report"],
    ["launcher/dialects"],
    ["launcher/commands"],
    ["launcher"],
]

def layers_above():
    """Says who may use the calling package.

    Returns:
      The visibility for the package: the folders of later rows, benchmarks, examples and tests.
    """
    own = native.package_name()
    for row, folders in enumerate(_LAYERS):
        if own in folders:
            return ["//bench:__pkg__", "//examples:__pkg__", "//tests:__subpackages__"] + [
                "//%s:__pkg__" % folder
                for later in _LAYERS[row + 1:]
                for folder in later
                if folder.startswith("launcher") or not own.startswith("launcher")
            ]
    fail("add %s to tools/bazel/layers.bzl" % own)
