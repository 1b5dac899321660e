"""Tiny packages, for the tests that build environments without an index."""

import zipfile
from pathlib import Path

from uv import find_uv_bin

UV = find_uv_bin()


def wheel(folder, name, version, code="", requires=()):
    """Its module has `VERSION`, and its script, of the same name, prints that."""
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"]
    files = {
        f"{name}/__init__.py": f"VERSION = {version!r}\ndef main(): print(VERSION)\n{code}\n",
        f"{info}/METADATA": "".join(metadata + [f"Requires-Dist: {each}\n" for each in requires]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for inner, text in files.items():
            archive.writestr(inner, text)
    return path


def install(python, path):
    """Much quicker than an installer."""
    (site,) = Path(python).parent.parent.glob("lib/*/site-packages")
    with zipfile.ZipFile(path) as archive:
        archive.extractall(site)
    name = path.name.partition("-")[0]
    script = Path(python).with_name(name)
    script.write_text(f"#!{python}\nfrom {name} import main\nmain()\n")
    script.chmod(0o755)
