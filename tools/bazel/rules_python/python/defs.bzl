"""The native Python rules, under the names that Bazel's own files load."""

py_binary = native.py_binary
py_library = native.py_library
py_test = native.py_test
