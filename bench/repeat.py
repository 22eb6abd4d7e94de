"""Makes a longer recording of a short one, without help from the program under test."""

import struct
from pathlib import Path

SAMPLE = 9
FIRST_TOOL_RECORD = 64
# Where the time lies in fp.data: after a sample's header, ip and ids, and before the CPU that
# ends any other record from the kernel.
TIME_IN_SAMPLE = 24
TIME_FROM_END = 16
DATA_SECTION = 40
FEATURE_BITS = slice(72, 104)


def time_offsets(data: bytearray) -> list[int]:
    offsets, at = [], 0
    while at < len(data):
        kind, _, size = struct.unpack_from("IHH", data, at)
        if kind == SAMPLE:
            offsets.append(at + TIME_IN_SAMPLE)
        elif kind < FIRST_TOOL_RECORD:
            offsets.append(at + size - TIME_FROM_END)
        at += size
    return offsets


def write_repeated(source: Path, target: Path, times: int) -> None:
    """Writes all of `source`'s records `times` over, each pass later than the one before."""
    whole = source.read_bytes()
    start, size = struct.unpack_from("QQ", whole, DATA_SECTION)
    head, data, tail = map(
        bytearray, (whole[:start], whole[start : start + size], whole[start + size :])
    )

    struct.pack_into("Q", head, DATA_SECTION + 8, size * times)
    features = memoryview(tail)[: 16 * int.from_bytes(head[FEATURE_BITS], "little").bit_count()]
    table = features.cast("Q")
    for entry in range(0, len(table), 2):
        table[entry] += size * (times - 1)

    words = memoryview(data).cast("Q")
    places = [offset // 8 for offset in time_offsets(data)]
    stamps = [words[place] for place in places if words[place]]
    first, span = min(stamps), max(stamps) - min(stamps) + 2
    with target.open("wb") as file:
        file.write(head)
        for _ in range(times):
            file.write(data)
            # What perf made up before the start has the time 0.
            for place in places:
                words[place] = (words[place] or first - 1) + span
        file.write(tail)
