"""Writes the framing of .wandb and .swanlab files."""

import struct
import zlib

BLOCK = 32 * 1024


def log_file(records, header=b":W&B\xe1\xbe\x00"):
    data = header
    for record in records:
        is_first = True
        while is_first or record:
            if BLOCK - len(data) % BLOCK < 7:
                data += bytes(BLOCK - len(data) % BLOCK)
            room = BLOCK - len(data) % BLOCK - 7
            piece, record = record[:room], record[room:]
            kind = bytes([(2 if record else 1) if is_first else (3 if record else 4)])
            data += struct.pack("<IH", zlib.crc32(kind + piece), len(piece)) + kind + piece
            is_first = False
    return data
