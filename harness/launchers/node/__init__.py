"""What runs beside the trainer, on every launcher.

These modules are sent to a cluster as text, so they use only each other and the standard library
of Python 3.9.
"""

from pathlib import Path

# Each imports only those before it.
_MODULES = ("processes", "late_writes", "hardware", "usage", "supervisor", "ray_agent")
_SCRIPT = """\
import sys, types

for name, source in {sources!r}:
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), module.__dict__)
sys.exit(module.main())
"""


def as_script(module: str) -> str:
    """A program that calls the module's `main`, for a machine that does not have the harness."""
    sources = [
        (f"{__name__}.{name}", Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8"))
        for name in _MODULES[: _MODULES.index(module) + 1]
    ]
    return _SCRIPT.format(sources=sources)
