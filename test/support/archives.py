"""The samples' archives of models, each unpacked once for a test run."""

import tarfile

from support.made_once import made_once


def unpacked_onnx(samples, name):
    """The path of a model that tests share, and so must not change."""
    archives = samples.glob("models/*.tar.xz")
    fitting = [each for each in archives if name.startswith(each.name.removesuffix(".tar.xz"))]
    archive = max(fitting, key=lambda each: len(each.name))

    def unpack(folder):
        with tarfile.open(archive, "r|xz") as members:
            for member in filter(tarfile.TarInfo.isfile, members):
                (folder / member.name).write_bytes(members.extractfile(member).read())

    return made_once(archive.name, unpack) / f"{name}.onnx"
