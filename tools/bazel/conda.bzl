"""Exposes the libraries of the active conda environment as @conda//:NAME."""

# Name: (entries of include/, pkg-config packages, other link flags, dependencies)
_LIBRARIES = {
    "absl": (
        ["absl"],
        [
            "absl_btree",
            "absl_check",
            "absl_flat_hash_map",
            "absl_flat_hash_set",
            "absl_log_globals",
            "absl_log_initialize",
            "absl_random_random",
            "absl_statusor",
            "absl_str_format",
            "absl_strings",
            "absl_time",
        ],
        [],
        [],
    ),
    "asio": (["asio", "asio.hpp"], [], ["-pthread"], []),
    "benchmark": (["benchmark"], [], ["-lbenchmark", "-pthread"], []),
    "cli11": (["CLI"], [], [], []),
    "crypto": (["openssl"], [], ["-lssl", "-lcrypto"], []),
    "grpc": (["grpc", "grpcpp"], ["grpc++"], [], ["protobuf"]),
    "gtest": (["gmock", "gtest"], [], ["-lgtest_main", "-lgmock", "-lgtest", "-pthread"], []),
    "httplib": (["httplib.h"], [], ["-pthread"], []),
    "hwloc": (["hwloc", "hwloc.h"], [], ["-lhwloc"], []),
    "json": (["nlohmann"], [], [], []),
    "protobuf": (["google", "utf8_range.h", "utf8_validity.h"], ["protobuf"], [], ["absl"]),
    "xxhash": (["xxhash.h"], [], [], []),
    "yaml": (["yaml-cpp"], [], ["-lyaml-cpp"], []),
    "zlib": (["zconf.h", "zlib.h"], [], ["-lz"], []),
}

_LIBRARY = """
cc_library(
    name = "{name}",
    hdrs = glob({headers}),
    includes = ["include"],
    linkopts = {linkopts},
    deps = {deps},
)
"""

_CUDA_HEADERS = """
cc_library(
    name = "cuda_headers",
    hdrs = glob(["cuda/*.h", "cuda/*.hpp", "cuda/crt/**", "cuda/nv/**", "include/nccl.h"]),
    includes = ["cuda", "include"],
    linkopts = ["-ldl"],
)
"""

def _link_flags(ctx, prefix, packages):
    if not packages:
        return []
    result = ctx.execute(
        [prefix + "/bin/pkg-config", "--libs-only-l"] + packages,
        environment = {"PKG_CONFIG_PATH": prefix + "/lib/pkgconfig"},
    )
    if result.return_code:
        fail("pkg-config: " + result.stderr)
    return [flag for flag in result.stdout.strip().split(" ") if flag]

def _conda_repository(ctx):
    prefix = ctx.os.environ.get("CONDA_PREFIX")
    if not prefix:
        fail("CONDA_PREFIX is not set. Run Bazel as ./dev bazel ...")
    build = 'package(default_visibility = ["//visibility:public"])\nexports_files(glob(["bin/*"]))\n'
    for tool in ["protoc", "grpc_cpp_plugin"]:
        ctx.symlink(prefix + "/bin/" + tool, "bin/" + tool)
    search = ["-L" + prefix + "/lib", "-Wl,-rpath," + prefix + "/lib"]
    for name, (entries, packages, flags, deps) in _LIBRARIES.items():
        for entry in entries:
            ctx.symlink(prefix + "/include/" + entry, "include/" + entry)
        build += _LIBRARY.format(
            name = name,
            headers = ["include/" + entry + ("" if "." in entry else "/**") for entry in entries],
            linkopts = search + _link_flags(ctx, prefix, packages) + flags,
            deps = [":" + dep for dep in deps],
        )

    # Headers alone. The libraries come with the driver or the user's PyTorch, and are loaded at run time.
    target = "sbsa" if ctx.os.arch == "aarch64" else "x86_64"
    ctx.symlink(prefix + "/targets/%s-linux/include" % target, "cuda")
    ctx.symlink(prefix + "/include/nccl.h", "include/nccl.h")
    build += _CUDA_HEADERS
    build += _LIBRARY.format(name = "nccl", headers = [], linkopts = search + ["-lnccl"], deps = [":cuda_headers"])
    ctx.file("BUILD.bazel", build)

conda_repository = repository_rule(
    implementation = _conda_repository,
    environ = ["CONDA_PREFIX"],
)
