"""Files from the Hugging Face hub."""

import logging
from pathlib import Path

from trt_infer_ros.cache.entries import DOWNLOADS
from trt_infer_ros.errors import ModelError, require
from trt_infer_ros.storage import file_sha256

log = logging.getLogger(__name__)


def cached_copies(repo: str, file: str, cache: Path) -> list[Path]:
    """The file in each revision that has been fetched."""
    snapshots = cache / DOWNLOADS / f"models--{repo.replace('/', '--')}" / "snapshots"
    copies = [snapshot / file for snapshot in sorted(snapshots.glob("*"))]
    return [copy for copy in copies if copy.is_file()]


def download(
    repo: str,
    file: str,
    cache: Path,
    *,
    revision: str | None = None,
    sha256: str | None = None,
    afresh: bool = False,
) -> Path:
    """The file, from the cache if it is there: a robot must start without a network.

    With `afresh`, a cached copy is not used.
    """
    hub = require("huggingface_hub", package="huggingface_hub", purpose=f"Fetching {repo}")
    folder = cache / DOWNLOADS
    where = {"repo_id": repo, "filename": file, "revision": revision, "cache_dir": folder}
    try:
        stored = hub.try_to_load_from_cache(**where)
        if isinstance(stored, str) and not afresh and _has_checksum(Path(stored), sha256):
            return Path(stored)
        log.info("downloading %s from %s", file, repo)
        path = Path(hub.hf_hub_download(**where, force_download=isinstance(stored, str)))
    except Exception as error:  # each release of the client raises its own HTTP library's errors
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise ModelError(
            f"cannot download {file} from {repo}: {reason}\n"
            f"Check the name and the network. For a robot without one, copy {cache} to it."
        ) from error
    if not _has_checksum(path, sha256):
        raise ModelError(
            f"{file} from {repo} does not have the expected checksum.\n"
            "Try again; if it repeats, a proxy or mirror is altering the download."
        )
    return path


def _has_checksum(path: Path, sha256: str | None) -> bool:
    return not sha256 or file_sha256(path) == sha256
