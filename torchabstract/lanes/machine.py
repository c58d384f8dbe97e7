"""Turning LLVM code into machine code for this processor, and keeping that for later processes."""

import functools
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import FileError
from ..files import write_atomically

SOURCES = ("lanes", "activations", "search")
"""The folders whose code can end up in a kernel."""


def _source_digest() -> str:
    package = Path(__file__).parents[1]
    paths = [package / "network.py", *(path for name in SOURCES for path in (package / name).rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


_SOURCE_DIGEST = _source_digest()
"""Taken on import: after an upgrade, a running process must not store its old code under the new name."""


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    return binding


@functools.cache
def _processor() -> tuple[str, str]:
    return _llvm().get_host_cpu_name(), _llvm().get_host_cpu_features().flatten()


def lanes() -> int:
    """As many as one register holds in float32, or two on processors with short registers."""
    return 16 if "+avx512f" in _processor()[1] else 8


def _target() -> Any:
    name, features = _processor()
    target = _llvm().Target.from_default_triple()
    return target.create_target_machine(cpu=name, features=features, opt=2, codemodel="jitdefault", jit=True)


@functools.cache
def folder() -> Path:
    """Named after all that the machine code depends on, so stale code is never run."""
    import platformdirs

    digest = hashlib.sha256(repr((_SOURCE_DIGEST, _llvm().llvm_version_info, _processor(), lanes())).encode())
    root = os.environ.get("TORCHABSTRACT_CACHE") or platformdirs.user_cache_dir("torchabstract")
    return Path(root) / digest.hexdigest()[:24]


def stored(name: str) -> bytes | None:
    """None if the file is missing or damaged."""
    with suppress(OSError):
        content = (folder() / name).read_bytes()
        if content[:32] == hashlib.sha256(content[32:]).digest():
            return content[32:]
    return None


def store(name: str, content: bytes) -> None:
    """Without a folder that can be written, each process compiles for itself."""
    with suppress(OSError, FileError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(folder() / name, hashlib.sha256(content).digest() + content)


def _compile(text: str) -> bytes:
    llvm, target = _llvm(), _target()
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(target, options)
    builder.getModulePassManager().run(module, builder)
    return target.emit_object(module)


def load(name: str, write: Callable[[], str]) -> tuple[int, object]:
    """The address of the function `run` in the module that `write` gives, and what keeps it alive."""
    llvm, content = _llvm(), stored(name)
    if content is None:
        store(name, content := _compile(write()))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
    engine.add_object_file(llvm.ObjectFileRef.from_data(content))
    engine.finalize_object()
    return engine.get_function_address("run"), engine
