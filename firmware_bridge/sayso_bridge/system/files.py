"""Size-limited text reads, atomic writes, numbered backups and directory locks."""

import contextlib
import fcntl
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from sayso_bridge.errors import Refused

DEFAULT_MODE = 0o666
PRIVATE_MODE = 0o600
"""For files that hold camera frames."""
_SIGNATURE_BYTES = 64


def read_text(path: Path, max_bytes: int) -> str:
    """Read a UTF-8 file. Raises Refused if it is larger than `max_bytes`."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise Refused(f"{path} is larger than the limit of {max_bytes:,} bytes for such a file.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise Refused(f"{path} is not UTF-8 text; save it as UTF-8.") from error


def write_atomically(path: Path, data: bytes | memoryview, mode: int = DEFAULT_MODE) -> None:
    """Replace `path` with `data`, or leave it as it was."""
    with _write_temporary_file(path, data, mode) as temporary_path:
        temporary_path.replace(path)


def save_output(path: Path, data: bytes, warn: Callable[[str], None], mode: int = DEFAULT_MODE) -> None:
    """Write a command's output. A file at `path` with other contents gets a numbered name, which `warn` reports."""
    require_output_path(path)
    with _write_temporary_file(path, data, mode) as temporary_path:
        is_identical = path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data
        if not is_identical:
            back_up_existing_file(path, warn)
        temporary_path.replace(path)


@contextlib.contextmanager
def _write_temporary_file(path: Path, data: bytes | memoryview, mode: int) -> Iterator[Path]:
    temporary_path = path.parent / f".{path.name}.{os.getpid()}.part"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.unlink(missing_ok=True)
        try:
            with os.fdopen(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            yield temporary_path
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}.") from error


def list_numbered_files(path: Path) -> dict[int, Path]:
    """`arm.1.toml`, `arm.2.toml` and so on for `arm.toml`, by ascending number."""
    pattern = re.compile(rf"{re.escape(path.stem)}\.([1-9][0-9]*){re.escape(path.suffix)}")
    matches = (pattern.fullmatch(sibling.name) for sibling in path.parent.iterdir())
    return dict(sorted((int(match[1]), path.with_name(match[0])) for match in matches if match))


def rename_to_backup(path: Path, base_path: Path | None = None) -> Path | None:
    """Rename `arm.toml` to `arm.N.toml` and return that path. N is above all in use, so it orders the files by age.

    With `base_path`, the new name is the next in that path's series.
    """
    if not (path.is_file() and path.stat().st_size):
        return None
    base_path = base_path or path
    number = max(list_numbered_files(base_path), default=0) + 1
    return path.rename(base_path.with_suffix(f".{number}{base_path.suffix}"))


def back_up_existing_file(path: Path, warn: Callable[[str], None], base_path: Path | None = None) -> None:
    """Call `rename_to_backup`, and report the new name through `warn`."""
    if backup_path := rename_to_backup(path, base_path):
        warn(f"The earlier {path} is kept as {backup_path}.")


def require_output_path(path: Path, signature: bytes = b"", file_type: str = "") -> None:
    """Refuse an unwritable `path`, or an existing file whose first bytes do not match the regex `signature`.

    Renaming a file of another type would keep its contents, but break whatever opens it by name.
    """
    require_writable(path)
    if not path.exists():
        return
    if not path.is_file():
        raise Refused(f"Cannot write {path}: it is not a regular file.")
    try:
        with path.open("rb") as file:
            first_bytes = file.read(_SIGNATURE_BYTES)
    except OSError as error:
        raise Refused(f"{path} exists and cannot be read: {error.strerror}. Give another output path.") from error
    if first_bytes and not re.match(signature, first_bytes, re.DOTALL):
        raise Refused(f"{path} exists and is not {file_type}. Give another output path, or delete that file.")


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[int]:
    """Create `directory` and lock it against other writers. Yields its file descriptor."""
    with contextlib.ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise Refused(
                f"Another sayso command is writing to {directory}. Wait for it to exit, or give another --out."
            ) from error
        except OSError as error:
            raise Refused(f"Cannot write to {directory}: {error.strerror}.") from error
        yield descriptor


def require_writable(path: Path) -> None:
    """Raise Refused early, before any work is done, if `write_atomically` could not write `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}.") from error
