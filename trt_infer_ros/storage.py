"""Where files live, and cache entries and results that are whole or absent whatever crashes."""

import errno
import hashlib
import logging
import os
import pwd
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trt_infer_ros.errors import SetupError

log = logging.getLogger(__name__)

PARTIAL = ".partial"  # ends the name of a file that is still being written
_MAKE_ROOM = "Make room on that disk, or choose another place."
_NO_HOME = "HOME is not set and this user has no home folder"
_FIXES = {
    errno.ENOSPC: _MAKE_ROOM,
    errno.EDQUOT: _MAKE_ROOM,
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or choose a disk with room.",
    errno.ENAMETOOLONG: "Use a shorter name: most disks allow 255 bytes for each part of a path.",
    errno.EMFILE: "Raise the limit on open files (ulimit -n).",
    errno.ENOMEM: "Free some memory.",
}


def home_dir() -> str | None:
    """HOME, or else the account's home folder. A container's user may have neither."""
    if home := os.environ.get("HOME"):
        return home
    try:
        return pwd.getpwuid(os.getuid()).pw_dir or None
    except KeyError:
        return None


def fill_in_home() -> None:
    """systemd and cron may leave HOME unset, and ROS then finds no folder for its logs."""
    if home := home_dir():
        os.environ["HOME"] = home


def default_cache_dir() -> Path:
    if caches := os.environ.get("XDG_CACHE_HOME"):
        return Path(caches, "trt_infer_ros")
    if home := home_dir():
        return Path(home, ".cache/trt_infer_ros")
    raise SetupError(
        f"there is no folder for the cache, because {_NO_HOME}.\n"
        "Set cache_dir, or the variable HOME, to a folder that you can write."
    )


def share_dir() -> Path:
    """The folder that holds launch/ and config/: a checkout, or an install prefix's share/."""
    package = Path(__file__).resolve().parent
    if (package.parent / "package.xml").exists():
        return package.parent
    for prefix in package.parents:
        if (prefix / "share/trt_infer_ros/package.xml").exists():
            return prefix / "share/trt_infer_ros"
    raise SetupError(
        f"the launch and config files are not installed beside {package}.\n"
        "Install the package again, with colcon or pip."
    )


def include_dir() -> Path:
    """The folder that holds trt_infer_ros/frame_publisher.hpp."""
    share = share_dir()
    if (share / "include").is_dir():  # a checkout
        return share / "include"
    return share.parents[1] / "include"


def sourced_prefixes() -> list[Path]:
    """The install prefixes of the ROS workspaces that are sourced. The first one wins."""
    return [Path(each) for each in os.getenv("AMENT_PREFIX_PATH", "").split(os.pathsep) if each]


def installed_executable(name: str) -> Path | None:
    """One of the package's executables in a sourced prefix. It knows its own interpreter."""
    for prefix in sourced_prefixes():
        path = prefix / "lib/trt_infer_ros" / name
        if path.exists():
            return path
    return None


def child_environment() -> dict[str, str]:
    """Lets a child process import this very package, even one that is run from its checkout."""
    search_path = str(Path(__file__).parents[1])
    if inherited := os.environ.get("PYTHONPATH"):
        search_path = inherited + os.pathsep + search_path
    return os.environ | {"PYTHONPATH": search_path}


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def write_atomically(
    path: Path, content: bytes | Iterable[bytes], *, partial: Path | None = None
) -> None:
    """Writes the file `partial`, and then replaces `path` with it in one step.

    Two writers of one path must hold a lock, or each name a `partial` of its own.
    """
    if isinstance(content, bytes):
        content = [content]
    mode = "xb"
    if partial is None:
        partial = path.with_name(path.name + PARTIAL)
        mode = "wb"  # over what a killed writer has left
    try:
        with partial.open(mode) as file:
            file.writelines(content)
        move_over(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def fix_for(error: OSError) -> str:
    """The second line of a message about a failed write."""
    return _FIXES.get(error.errno or 0, "Check the path, its permissions and the disk's free room.")


def real_path(path: Path) -> Path:
    """As `Path.resolve`, which raises on a loop of links."""
    return Path(os.path.realpath(path))


def same_file(one: Path, other: Path) -> bool:
    """Also through links, and for files that have yet to be made."""
    try:
        return one.samefile(other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def is_stream(path: Path) -> bool:
    """Whether `path` can be written to but not replaced: a pipe, a device, or our own output."""
    return bool(_own_descriptor(path)) or (os.path.exists(path) and not os.path.isfile(path))


def _own_descriptor(path: Path) -> int | None:
    for descriptor in (1, 2):
        if same_file(path, Path(f"/dev/fd/{descriptor}")):
            return descriptor
    return None


def require_writable(path: Path) -> None:
    """Refuses a result's file before a long run, instead of after it."""
    try:
        nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
        longest = os.pathconf(nearest, "PC_NAME_MAX")
        if any(len(os.fsencode(part)) > longest for part in path.parts):
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    except OSError as error:
        raise _unsaved(path, error) from error
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        raise SetupError(f"cannot write {path}.\nName a file, in a folder that you can write.")


def require_ros_log_dir() -> None:
    """Without room for their logs, rclpy and launch each end in a traceback."""
    home = os.environ.get("ROS_HOME") or "~/.ros"
    given = os.environ.get("ROS_LOG_DIR") or f"{home}/log"
    if given.startswith("~") and not home_dir():
        raise SetupError(
            f"ROS has no folder for its logs, because {_NO_HOME}.\n"
            "Set the variable HOME, or ROS_LOG_DIR, to a folder that you can write."
        )
    folder = Path(os.path.expanduser(given))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(4096))
    except OSError as error:
        raise SetupError(
            f"ROS cannot write its logs to {folder}: {error.strerror}.\n"
            "Make room there, or set ROS_LOG_DIR to a folder that you can write."
        ) from error


@contextmanager
def explaining_ros_logs() -> Iterator[None]:
    """Goes around a start of ROS, which does not say where it has failed to log, or why."""
    try:
        yield
    except SetupError as error:
        if "failed to initialize logging" in str(error):
            require_ros_log_dir()
        raise


def save_result(path: Path, pieces: Iterable[bytes]) -> None:
    """Writes a file that the user has named. If that fails, the earlier file stays as it was."""
    try:
        if descriptor := _own_descriptor(path):  # opened again, it would be printed over
            for printed in (sys.stdout, sys.stderr):
                if printed:
                    printed.flush()
            with open(descriptor, "wb", closefd=False) as output:
                output.writelines(pieces)
        elif is_stream(path):
            with path.open("ab") as stream:
                stream.writelines(pieces)
        else:
            _replace(real_path(path), pieces)  # a link stays a link
    except BrokenPipeError:  # its reader has seen enough
        pass
    except OSError as error:
        raise _unsaved(path, error) from error


def _replace(path: Path, pieces: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):  # the file itself may still be writable
        path.write_bytes(b"".join(pieces))
        return
    partial = path.with_name(f".trt-infer-{secrets.token_hex(4)}.partial")
    write_atomically(path, pieces, partial=partial)


def move_over(new: Path, path: Path) -> None:
    """Puts a complete file in the place of `path`, on the same disk, and keeps its permissions."""
    with new.open("rb") as file:
        os.fsync(file.fileno())  # or a power cut could lose both
    with suppress(OSError):
        shutil.copymode(path, new)
    try:
        new.replace(path)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EPERM):
            raise
        shutil.copyfile(new, path)  # it is mounted into a container, or another user's


def _unsaved(path: Path, error: OSError) -> SetupError:
    return SetupError(f"cannot write {path}: {error.strerror}.\n{fix_for(error)}")


def cached(path: Path, make: Callable[[], bytes]) -> Path:
    """Returns `path`, after filling it from `make` if it is absent or fails its checksum.

    A hit writes nothing, so a read-only cache works. Of several processes that miss together, one
    runs `make` and the others wait for its result.
    """
    if is_intact(path):
        return path
    from filelock import FileLock, Timeout

    lock = FileLock(lock_path(path))
    with _writing_to_cache(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info("waiting for another process to finish %s", path.name)
            lock.acquire()
    try:
        if not is_intact(path):
            if path.exists():
                log.warning("%s is damaged: making it again", path)
            content = make()
            with _writing_to_cache(path):
                write_atomically(checksum_path(path), hashlib.sha256(content).hexdigest().encode())
                write_atomically(path, content)
    finally:
        lock.release()
    return path


def lock_path(path: Path) -> Path:
    """The file that is locked while a cache entry is written."""
    return path.with_name(path.name + ".lock")


def checksum_path(path: Path) -> Path:
    """The file that holds a cache entry's SHA-256."""
    return path.with_name(path.name + ".sha256")


def is_intact(path: Path) -> bool:
    """Whether a cache entry exists, and matches its checksum."""
    try:
        return checksum_path(path).read_bytes().strip() == file_sha256(path).encode()
    except OSError:
        return False


@contextmanager
def _writing_to_cache(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"cannot write {path.name} to the cache at {path.parent}: {error.strerror}.\n"
            "Make room there, or set cache_dir to a folder that you can write."
        ) from error
