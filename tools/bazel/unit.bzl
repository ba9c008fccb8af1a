"""The usual shape of a C++ unit here: NAME.h, with NAME.cc and NAME_test.cc where they exist."""

# Link flags for what must need no shared library but glibc's.
STATIC_RUNTIME = ["-l:libstdc++.a", "-static-libgcc", "-pthread"]

def cc_unit(name, srcs = [], deps = [], test_deps = [], test_data = [], **kwargs):
    """Declares the library NAME, and the test NAME_test if that file exists.

    Args:
      name: The stem of the files.
      srcs: Further sources.
      deps: The library's dependencies.
      test_deps: What the test needs besides the library and GoogleTest.
      test_data: Files that the test reads.
      **kwargs: Passed to cc_library.
    """
    native.cc_library(
        name = name,
        srcs = native.glob([name + ".cc"], allow_empty = True) + srcs,
        hdrs = [name + ".h"],
        deps = deps,
        **kwargs
    )
    tests = native.glob([name + "_test.cc"], allow_empty = True)
    if tests:
        native.cc_test(
            name = name + "_test",
            size = "small",
            srcs = tests,
            # Tests run for milliseconds and compile for seconds.
            copts = ["-O0", "-U_FORTIFY_SOURCE"],
            data = test_data,
            deps = [":" + name, "@conda//:gtest"] + test_deps,
        )
