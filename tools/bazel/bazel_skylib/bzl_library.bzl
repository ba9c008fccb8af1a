"""Bazel's own files declare bzl_library targets, which nothing here builds."""

def bzl_library(**_kwargs):
    pass
