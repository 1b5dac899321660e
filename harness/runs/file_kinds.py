"""What a path's name says about the file."""

import re
from pathlib import PurePosixPath

_BUILD_SOURCE = re.compile(
    r".*\.(c|cc|cpp|cxx|h|hh|hpp|inl|cu|cuh|hip|metal|rs|go|f|f90|pyx|pxd|proto|cmake|mk)"
    r"|CMakeLists\.txt|Makefile|meson\.build|BUILD(\.bazel)?|Cargo\.(toml|lock)"
)
_BUILD_OUTPUT = re.compile(r".*(\.(so(\.\d+)*|pyd|dylib|o|a|d|cubin|ptx|fatbin|jar)|_pb2\w*\.py)")
_PACKAGE_LIST = re.compile(
    r"(.*/)?([^/]*(requirements|constraints)[^/]*\.txt|requirements/[^/]*\.txt|environment\.ya?ml"
    r"|(uv|poetry|pdm|pixi|Pipfile)\.lock|pylock[^/]*\.toml|pyproject\.toml)"
)
_PROSE = {".md", ".mdx", ".markdown", ".rst", ".adoc"}
_ABOUT_THE_PROJECT = re.compile(
    r"(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CHANGELOG|CHANGES|CODEOWNERS)(\.txt)?"
    r"|CITATION\.cff|\.git(ignore|attributes|modules)|\.mailmap|\.editorconfig"
    r"|\.pre-commit-config\.yaml|\.gitlab-ci\.yml|mkdocs\.yml"
)
_UNIT_TEST = re.compile(r"(test_.*|.*_test|conftest)\.py")
_APART_FROM_TRAINING = {"doc", "docs", "tests", ".github"}


def is_build_source(name: str) -> bool:
    return bool(_BUILD_SOURCE.fullmatch(PurePosixPath(name).name))


def is_build_output(name: str) -> bool:
    return bool(_BUILD_OUTPUT.fullmatch(name))


def is_package_list(name: str) -> bool:
    return bool(_PACKAGE_LIST.fullmatch(name))


def is_doc_or_test(name: str) -> bool:
    path = PurePosixPath(name)
    if path.suffix.lower() in _PROSE or _ABOUT_THE_PROJECT.fullmatch(path.name):
        return True
    is_in_folder = path.parts[0] == "test" or not _APART_FROM_TRAINING.isdisjoint(path.parts[:-1])
    return is_in_folder or bool(_UNIT_TEST.fullmatch(path.name))
