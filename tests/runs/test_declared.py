from pathlib import Path

import pytest
from packaging.requirements import Requirement

from harness.runs.declared import UnreadablePackages, read_declared
from harness.runs.installed import Installed, lack_of

COMMIT = "c" * 40
LOCK = """
version = 1
[[package]]
name = "mine"
source = { editable = "." }
dependencies = [{ name = "trl" }, { name = "colorama", marker = "python_version < '3'" }]
[package.optional-dependencies]
vllm = [{ name = "vllm" }, { name = "torch", version = "2" }]
[[package]]
name = "trl"
version = "1"
source = { registry = "https://pypi.org/simple" }
dependencies = [{ name = "torch", version = "1" }]
[[package]]
name = "torch"
version = "2"
source = { registry = "https://example.com/cu" }
[[package]]
name = "torch"
version = "1"
source = { registry = "https://pypi.org/simple" }
[[package]]
name = "vllm"
version = "1"
source = { git = "https://example.com/vllm?rev=main#abc" }
"""


@pytest.fixture
def declared(tmp_path_factory):
    def read(files):
        tree = tmp_path_factory.mktemp("tree")
        for name, text in (
            {"requirements.txt": files} if isinstance(files, str) else files
        ).items():
            (tree / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_declared(tree, Path(), "3.11.7").packages

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_requirements_are_read_as_pip_reads_them(declared, encoding):
    lines = [
        *(
            "# Ours",
            "",
            "-f wheels",
            "-e .",
            "-r more.txt",
            "-c limits.txt",
            "Flash_Attn == 2  # why",
        ),
        *("old==1; python_version < '3.9'", "pinned==1 \\", "  --hash=sha256:00"),
        *("git+https://example.com/org/trl.git@v1", "./wheels/own_ops-1-py3-none-any.whl"),
    ]
    files = {"more.txt": "ray[default]>=2", "limits.txt": "numpy<2"}
    found = declared(files | {"requirements.txt": "\r\n".join(lines).encode(encoding)})
    assert [(each.name, each.text) for each in found[:4]] == [
        *(("ray", "ray[default]>=2"), ("numpy", "numpy<2")),
        *(("flash-attn", "flash-attn==2"), ("pinned", "pinned==1")),
    ]
    assert [each.name for each in found[4:] if not each.requirement] == ["trl", "own-ops"]
    assert [each.name for each in found if not each.is_direct] == ["numpy"]
    assert (found[3].hashes, found[3].options) == ("--hash=sha256:00", ("-f wheels",))


def test_a_lock_gives_each_extra_its_own_versions(declared):
    assert [(each.group, each.text, *each.options) for each in declared({"uv.lock": LOCK})] == [
        *(("main", "trl==1"), ("main", "torch==1")),
        ("vllm", "vllm @ git+https://example.com/vllm@abc"),
        ("vllm", "torch==2", "--index-url https://example.com/cu"),
    ]


@pytest.mark.parametrize(
    "files",
    [{"requirements.txt": "a=1"}, {"requirements.txt": "-r requirements.txt"}, {"uv.lock": "["}],
)
def test_a_faulty_file_is_named(declared, files):
    with pytest.raises(UnreadablePackages, match=f"^{next(iter(files))} cannot be read"):
        declared(files)


def test_a_faulty_file_that_no_side_changed_is_passed_over(tmp_path):
    (tmp_path / "requirements.txt").write_text("trl==1")
    (tmp_path / "requirements-conda.txt").write_text("numpy\npython=3.11")
    found = read_declared(tmp_path, Path(), "3.11.7", unchanged={"requirements-conda.txt"})
    assert ([each.text for each in found.packages], found.files) == (
        ["trl==1"],
        {"requirements.txt"},
    )


def flavours(version):
    return {f"requirements-{kind}.txt": f"torch=={version}+{kind}" for kind in ("cpu", "cuda")}


def project(main="", extra=""):
    text = f"[project]\ndependencies = {main.split()}\n[project.optional-dependencies]\n"
    return {"pyproject.toml": f"{text}more = {extra.split()}\n"}


@pytest.mark.parametrize(
    ("own", "other", "install", "hide"),
    [
        ("trl==2\ntorch==9", "trl==1\ntorch==9", "trl==2", "trl"),
        ("trl==1", "trl==2", "", ""),
        ("trl>=1", "trl>=0.5", "", ""),
        ("trl<3", "trl<2", "trl<3", "trl"),
        ("trl<2", "trl<3", "", ""),
        ("trl<3", "trl==1", "trl<3", "trl"),
        (flavours("2"), flavours("1"), "torch==2+cpu", "torch"),
        ("trl==1\nabsent", "trl==2\nabsent", "absent", ""),
        ("trl[vllm]", "trl", "trl[vllm]", ""),
        ("trl", "trl\nflash\ntorch", "", "flash"),
        (f"ops @ git+https://a.example/ops@{COMMIT}", "ops==1", "", ""),
        (project("trl", "flash==2"), project("trl", "flash==1"), "flash==2", "flash"),
        (project("trl", "npu torch==2"), project("trl", "npu torch==3"), "", ""),
        (
            {"uv.lock": LOCK.replace('"1"', '"5"')},
            {"uv.lock": LOCK},
            "trl==5 torch==5",
            "torch trl",
        ),
        ({"uv.lock": LOCK} | project("trl<9"), {"uv.lock": LOCK} | project("trl<8"), "", ""),
    ],
)
def test_only_what_a_side_lacks_is_installed(declared, own, other, install, hide):
    installed = {"trl": Installed("1", (Requirement("torch"),)), "torch": Installed("1+cpu")}
    installed |= {"flash": Installed("1"), "ops": Installed("1", commit=COMMIT)}
    lack = lack_of(declared(own), [declared(other)], installed)
    assert ([each.text for each in lack.install], sorted(lack.hide)) == (
        install.split(),
        hide.split(),
    )


DYNAMIC = """
[tool.setuptools.dynamic]
dependencies = { file = "deps.in" }
optional-dependencies.more = { file = ["more.in"] }
"""
SETUP_CONFIG = """
[options]
install_requires =
    trl==2  # why
[options.extras_require]
more = file: more.in
"""
SETUP_SCRIPT = """
MAIN, MORE = 1, 2
NEEDS = ["trl==2"]
EXTRAS = {"more": [] + ["flash"]}
setup(install_requires=[*NEEDS], extras_require=EXTRAS, python_requires=">=3.9", name="mine")
"""


@pytest.mark.parametrize(
    "files",
    [{"pyproject.toml": DYNAMIC}, {"setup.cfg": SETUP_CONFIG}, {"setup.py": SETUP_SCRIPT}],
)
def test_what_setuptools_would_install_is_read(declared, files):
    found = declared(files | {"deps.in": "trl==2", "more.in": "flash"})
    assert {(each.group, each.text) for each in found} == {("main", "trl==2"), ("more", "flash")}


def test_a_pin_that_only_running_setup_py_could_place_is_still_seen(declared):
    script = 'deps = ["trl==2", "a text"]\nsetup(install_requires=pick(deps, "some.txt"))'
    assert [(e.group, e.text) for e in declared({"setup.py": script})] == [("setup.py", "trl==2")]


def test_a_changed_include_that_is_faulty_is_not_passed_over(tmp_path):
    (tmp_path / "requirements.txt").write_text("-r pins.in")
    (tmp_path / "pins.in").write_text("trl=2")
    with pytest.raises(UnreadablePackages, match="`trl=2` is not a requirement"):
        read_declared(tmp_path, Path(), "3.11.7", unchanged={"requirements.txt"})
