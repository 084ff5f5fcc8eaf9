"""Reads files and pipes as chunks of rows, log lines or messages."""

from streamdet.ingest.chunks import Chunk, ChunkReader, ReadDiagnostics
from streamdet.ingest.files.reader import FileReader
from streamdet.ingest.options import FileOptions

__all__ = ["Chunk", "ChunkReader", "FileOptions", "FileReader", "ReadDiagnostics"]
