"""A batch of formats that were seen before, which needs only its frames' addresses."""

from collections.abc import Mapping, Sequence

from trt_infer_ros.backends.cuda.parameters import ADDRESS, FRAME, Parameters
from trt_infer_ros.backends.cuda.stream import RowCopy
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region


class KnownBatch:
    """What a preprocessor made of one batch, to be used again for frames with the same tokens.

    It holds until the memory that its copies go to is replaced.
    """

    def __init__(
        self,
        regions: Sequence[Region],
        parameters: Parameters,
        copies: Mapping[int, RowCopy],
        *,
        shares_addresses: bool,
    ) -> None:
        """Make it just after `regions` were staged. `copies` are their DMA copies, by index."""
        self.sizes = [region.upright_size for region in regions]
        self.copies = list(copies.values())
        # A batch is looked up by its tokens' ids, which must not pass to other objects.
        self._tokens = [_source(region).format_token for region in regions]
        self._memory = parameters.records[: len(regions) * FRAME.size]
        self._records = bytes(self._memory)
        self._copied = list(copies.items())
        self._in_place = [index for index in range(len(regions)) if index not in copies]
        self._shares_addresses = shares_addresses

    @staticmethod
    def suits(regions: Sequence[Region]) -> bool:
        """Whether nothing but an address can differ between these regions and their like."""
        for region in regions:
            source = _source(region)
            if source.format_token is None or not (source.device_address and region.is_whole):
                return False
            if region.frame.staged and region.frame.device_address:  # either may have been read
                return False
        return True

    def stage(self, regions: Sequence[Region]) -> None:
        """Leaves the parameters and the copies as the preprocessor's own `stage` would."""
        self._memory[:] = self._records
        for index in self._in_place:
            frame = regions[index].frame
            address = (frame.staged or frame).device_address
            ADDRESS.pack_into(self._memory, index * FRAME.size, address)
        for index, copy in self._copied:
            frame = regions[index].frame
            frame = frame.staged or frame
            if self._shares_addresses and frame.device_address:
                copy.source = frame.device_address
            else:
                copy.source = frame.pixels.__array_interface__["data"][0]


def _source(region: Region) -> Frame:
    return region.frame.staged or region.frame
